package transport

import (
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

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
			return shared.Field{Key: f.GetKey(), Label: f.GetLabel(), Type: f.GetType(), Hint: f.GetHint(), Required: f.GetRequired()}
		}),
	}
}
