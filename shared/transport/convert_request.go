package transport

import (
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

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
		McpServers: convertAll(r.MCPServers, func(s shared.MCPServer) *pb.McpServer {
			return &pb.McpServer{Name: text(s.Name), Url: text(s.URL), Token: text(s.Token)}
		}),
	}
}

func decodeRequest(r *pb.Request) shared.Request {
	agent := r.GetAgent()
	return shared.Request{
		RunID:     r.GetRunId(),
		Agent:     shared.Agent{ID: agent.GetId(), CompanyID: agent.GetCompanyId(), Name: agent.GetName()},
		Config:    r.GetConfigJson(),
		Context:   r.GetContextJson(),
		Session:   r.GetSessionJson(),
		Params:    r.GetParamsJson(),
		Answer:    shared.Answer{Key: r.GetAnswerKey(), Text: r.GetAnswerText(), Outcome: shared.Outcome(r.GetAnswerOutcome())},
		Attempt:   int(r.GetAttempt()),
		BaseDir:   string(r.GetBaseDir()),
		HostEnv:   convertAll(r.GetHostEnv(), toString),
		RunEnv:    convertValues(r.GetRunEnv(), toString),
		APIURL:    r.GetApiUrl(),
		AuthToken: r.GetAuthToken(),
		Secrets:   convertAll(r.GetSecrets(), toString),
		Requires:  r.GetRequires(),
		Protected: shared.Protected{ReadOnly: convertAll(r.GetProtectedReadOnly(), toString), Hidden: convertAll(r.GetProtectedHidden(), toString)},
		Offered:   convertAll(r.GetOffered(), toString),
		State:     r.GetState(),
		Inputs:    convertAll(r.GetInputs(), decodeInput),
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
