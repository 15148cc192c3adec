package transport

import (
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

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
