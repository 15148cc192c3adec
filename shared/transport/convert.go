package transport

import (
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// text makes a string fit a protobuf string field, which rejects invalid UTF-8.
func text(s string) string {
	return strings.ToValidUTF8(s, "\uFFFD")
}

func convertAll[From, To any](items []From, convert func(From) To) []To {
	if len(items) == 0 {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func convertValues[From, To any](items map[string]From, convert func(From) To) map[string]To {
	if len(items) == 0 {
		return nil
	}
	converted := make(map[string]To, len(items))
	for key, item := range items {
		converted[text(key)] = convert(item)
	}
	return converted
}

func toBytes(s string) []byte { return []byte(s) }

func toString(b []byte) string { return string(b) }

func encodeDescription(d shared.Description) *pb.DescribeResponse {
	return &pb.DescribeResponse{
		Type:         d.Type,
		Version:      d.Version,
		Capabilities: d.Capabilities,
		ConfigDoc:    d.ConfigDoc,
		Fields: convertAll(d.Fields, func(f shared.Field) *pb.Field {
			return &pb.Field{Key: f.Key, Label: f.Label, Type: f.Type, Hint: f.Hint, Required: f.Required}
		}),
	}
}

func decodeDescription(d *pb.DescribeResponse) shared.Description {
	return shared.Description{
		Type:         d.GetType(),
		Version:      d.GetVersion(),
		Capabilities: d.GetCapabilities(),
		ConfigDoc:    d.GetConfigDoc(),
		Fields: convertAll(d.GetFields(), func(f *pb.Field) shared.Field {
			return shared.Field{
				Key:      f.GetKey(),
				Label:    f.GetLabel(),
				Type:     f.GetType(),
				Hint:     f.GetHint(),
				Required: f.GetRequired(),
			}
		}),
	}
}

func encodeReport(r shared.Report) *pb.TestEnvironmentResponse {
	return &pb.TestEnvironmentResponse{Checks: convertAll(r.Checks, func(c shared.Check) *pb.Check {
		return &pb.Check{Code: text(c.Code), Level: string(c.Level), Message: text(c.Message), Hint: text(c.Hint)}
	})}
}

func decodeReport(r *pb.TestEnvironmentResponse) shared.Report {
	return shared.Report{Checks: convertAll(r.GetChecks(), func(c *pb.Check) shared.Check {
		return shared.Check{Code: c.GetCode(), Level: shared.Level(c.GetLevel()), Message: c.GetMessage(), Hint: c.GetHint()}
	})}
}

func encodeRequest(r shared.Request) *pb.Request {
	return &pb.Request{
		RunId:         text(r.RunID),
		Agent:         &pb.Agent{Id: text(r.Agent.ID), CompanyId: text(r.Agent.CompanyID), Name: text(r.Agent.Name)},
		ConfigJson:    r.Config,
		ContextJson:   r.Context,
		SessionJson:   r.Session,
		ParamsJson:    r.Params,
		AnswerKey:     text(r.Answer.Key),
		AnswerText:    text(r.Answer.Text),
		AnswerOutcome: text(string(r.Answer.Outcome)),
		Attempt:       int32(r.Attempt),
		BaseDir:       []byte(r.BaseDir),
		HostEnv:       convertAll(r.HostEnv, toBytes),
		RunEnv:        convertValues(r.RunEnv, toBytes),
		ApiUrl:        text(r.APIURL),
		AuthToken:     text(r.AuthToken),
		Secrets:       convertAll(r.Secrets, toBytes),
		Requires:      convertAll(r.Requires, text),

		State:  r.State,
		Inputs: convertAll(r.Inputs, encodeInput),
		Subtasks: convertAll(r.Subtasks, func(s shared.SubtaskResult) *pb.SubtaskResult {
			return &pb.SubtaskResult{
				Id: text(s.ID), Title: text(s.Title), ParamsJson: s.Params, Status: text(s.Status), Summary: text(s.Summary),
				ResultJson: s.ResultJSON, ErrorMessage: text(s.ErrorMessage), Inputs: convertAll(s.Inputs, encodeInput),
			}
		}),

		HasStdin:          r.Stdin != nil,
		ProtectedReadOnly: convertAll(r.Protected.ReadOnly, toBytes),
		ProtectedHidden:   convertAll(r.Protected.Hidden, toBytes),
		Offered:           convertAll(r.Offered, toBytes),
		BaseConfigJson:    r.BaseConfig,
		McpServers: convertAll(r.MCPServers, func(s shared.MCPServer) *pb.McpServer {
			return &pb.McpServer{Name: text(s.Name), Url: text(s.URL), Token: text(s.Token)}
		}),
	}
}

func decodeRequest(r *pb.Request) shared.Request {
	agent := r.GetAgent()
	return shared.Request{
		RunID:   r.GetRunId(),
		Agent:   shared.Agent{ID: agent.GetId(), CompanyID: agent.GetCompanyId(), Name: agent.GetName()},
		Config:  r.GetConfigJson(),
		Context: r.GetContextJson(),
		Session: r.GetSessionJson(),
		Params:  r.GetParamsJson(),
		Answer: shared.Answer{
			Key:     r.GetAnswerKey(),
			Text:    r.GetAnswerText(),
			Outcome: shared.Outcome(r.GetAnswerOutcome()),
		},
		Attempt:   int(r.GetAttempt()),
		BaseDir:   string(r.GetBaseDir()),
		HostEnv:   convertAll(r.GetHostEnv(), toString),
		RunEnv:    convertValues(r.GetRunEnv(), toString),
		APIURL:    r.GetApiUrl(),
		AuthToken: r.GetAuthToken(),
		Secrets:   convertAll(r.GetSecrets(), toString),
		Requires:  r.GetRequires(),
		Protected: shared.Protected{
			ReadOnly: convertAll(r.GetProtectedReadOnly(), toString),
			Hidden:   convertAll(r.GetProtectedHidden(), toString),
		},
		Offered:    convertAll(r.GetOffered(), toString),
		BaseConfig: r.GetBaseConfigJson(),
		State:      r.GetState(),
		Inputs:     convertAll(r.GetInputs(), decodeInput),
		Subtasks: convertAll(r.GetSubtasks(), func(s *pb.SubtaskResult) shared.SubtaskResult {
			return shared.SubtaskResult{
				ID: s.GetId(), Title: s.GetTitle(), Params: s.GetParamsJson(), Status: s.GetStatus(), Summary: s.GetSummary(),
				ResultJSON: s.GetResultJson(), ErrorMessage: s.GetErrorMessage(), Inputs: convertAll(s.GetInputs(), decodeInput),
			}
		}),
		MCPServers: convertAll(r.GetMcpServers(), func(s *pb.McpServer) shared.MCPServer {
			return shared.MCPServer{Name: s.GetName(), URL: s.GetUrl(), Token: s.GetToken()}
		}),
	}
}

func encodeInput(in shared.Input) *pb.InputFile {
	return &pb.InputFile{Name: text(in.Name), Path: []byte(in.Path)}
}

func decodeInput(in *pb.InputFile) shared.Input {
	return shared.Input{Name: in.GetName(), Path: string(in.GetPath())}
}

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
			return &pb.Subtask{
				Title:           text(s.Title),
				Description:     text(s.Description),
				AssigneeAgentId: text(s.AssigneeAgentID),
				Assignee:        text(s.Assignee),
				ParamsJson:      s.Params,
			}
		}),
	}
	if r.ExitCode != nil {
		out.ExitCode = new(int64(*r.ExitCode))
	}
	if u := r.Usage; u != nil {
		out.Usage = &pb.Usage{
			InputTokens:       u.InputTokens,
			OutputTokens:      u.OutputTokens,
			CachedInputTokens: u.CachedInputTokens,
		}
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
			return shared.Subtask{
				Title:           s.GetTitle(),
				Description:     s.GetDescription(),
				AssigneeAgentID: s.GetAssigneeAgentId(),
				Assignee:        s.GetAssignee(),
				Params:          s.GetParamsJson(),
			}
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
