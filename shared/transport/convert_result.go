package transport

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

func encodeResult(r shared.Result) *pb.ExecuteResponse {
	out := &pb.Result{
		Signal:               text(string(r.Signal)),
		TimedOut:             r.TimedOut,
		NotStarted:           r.NotStarted,
		ErrorCode:            text(string(r.ErrorCode)),
		ErrorMessage:         text(r.ErrorMessage),
		ErrorFamily:          text(r.ErrorFamily),
		ErrorMetaJson:        r.ErrorMeta,
		RetryNotBefore:       text(r.RetryNotBefore),
		Summary:              text(r.Summary),
		QuestionJson:         r.Question,
		UsageBasis:           text(r.UsageBasis),
		CostUsd:              r.CostUSD,
		CacheAdjustedCostUsd: r.CacheAdjustedCostUSD,
		Provider:             text(r.Provider),
		Biller:               text(r.Biller),
		Model:                text(r.Model),
		BillingType:          text(r.BillingType),
		SessionId:            text(r.SessionID),
		SessionDisplayId:     text(r.SessionDisplayID),
		SessionParamsJson:    r.SessionParams,
		ClearSession:         r.ClearSession,
		ResultJson:           r.ResultJSON,
		DurationNanos:        int64(r.Duration),
		CpuNanos:             int64(r.CPU),
		PeakMemoryBytes:      r.PeakMemoryBytes,
		AdapterVersion:       text(r.AdapterVersion),
		TaskStatus:           text(string(r.TaskStatus)),
		OnSubtaskFailure:     text(string(r.OnSubtaskFailure)),
		State:                r.State,
		LeftOut:              convertAll(r.LeftOut, text),
		Subtasks: convertAll(r.Subtasks, func(s shared.Subtask) *pb.Subtask {
			return &pb.Subtask{Title: text(s.Title), Description: text(s.Description), AssigneeAgentId: text(s.AssigneeAgentID), Assignee: text(s.Assignee), ParamsJson: s.Params}
		}),
	}
	if r.ExitCode != nil {
		out.ExitCode = new(int64(*r.ExitCode))
	}
	if u := r.Usage; u != nil {
		out.Usage = &pb.Usage{InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, CachedInputTokens: u.CachedInputTokens}
	}
	return &pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Result{Result: out}}
}

func decodeResult(r *pb.Result) shared.Result {
	out := shared.Result{
		Signal:               shared.Signal(r.GetSignal()),
		TimedOut:             r.GetTimedOut(),
		NotStarted:           r.GetNotStarted(),
		ErrorCode:            shared.ErrorCode(r.GetErrorCode()),
		ErrorMessage:         r.GetErrorMessage(),
		ErrorFamily:          r.GetErrorFamily(),
		ErrorMeta:            r.GetErrorMetaJson(),
		RetryNotBefore:       r.GetRetryNotBefore(),
		Summary:              r.GetSummary(),
		Question:             r.GetQuestionJson(),
		UsageBasis:           r.GetUsageBasis(),
		CostUSD:              r.CostUsd,
		CacheAdjustedCostUSD: r.CacheAdjustedCostUsd,
		Provider:             r.GetProvider(),
		Biller:               r.GetBiller(),
		Model:                r.GetModel(),
		BillingType:          r.GetBillingType(),
		SessionID:            r.GetSessionId(),
		SessionDisplayID:     r.GetSessionDisplayId(),
		SessionParams:        r.GetSessionParamsJson(),
		ClearSession:         r.GetClearSession(),
		ResultJSON:           r.GetResultJson(),
		Duration:             time.Duration(r.GetDurationNanos()),
		CPU:                  time.Duration(r.GetCpuNanos()),
		PeakMemoryBytes:      r.GetPeakMemoryBytes(),
		AdapterVersion:       r.GetAdapterVersion(),
		TaskStatus:           shared.TaskStatus(r.GetTaskStatus()),
		OnSubtaskFailure:     shared.OnFailure(r.GetOnSubtaskFailure()),
		State:                r.GetState(),
		LeftOut:              r.GetLeftOut(),
		Subtasks: convertAll(r.GetSubtasks(), func(s *pb.Subtask) shared.Subtask {
			return shared.Subtask{Title: s.GetTitle(), Description: s.GetDescription(), AssigneeAgentID: s.GetAssigneeAgentId(), Assignee: s.GetAssignee(), Params: s.GetParamsJson()}
		}),
	}
	if r.ExitCode != nil {
		out.ExitCode = new(int(r.GetExitCode()))
	}
	if u := r.GetUsage(); u != nil {
		out.Usage = &shared.Usage{
			InputTokens: u.GetInputTokens(), OutputTokens: u.GetOutputTokens(), CachedInputTokens: u.GetCachedInputTokens(),
		}
	}
	return out
}
