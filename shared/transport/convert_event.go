package transport

import (
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// maxOutputBytes keeps output messages well under the 4 MiB that gRPC clients accept by default.
const maxOutputBytes = 1 << 20

// sendEvent passes the event to send as one message, or as several if it is long output.
func sendEvent(e shared.Event, send func(*pb.ExecuteResponse)) {
	if in := e.Invocation; in != nil {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Invocation{Invocation: &pb.Invocation{
			Command: text(in.Command), Args: convertAll(in.Args, text), Cwd: text(in.Cwd), Env: convertValues(in.Env, text),
		}}})
	}
	if s := e.Spawned; s != nil {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Spawned{Spawned: &pb.Spawned{
			Pid: int64(s.PID), Group: int64(s.Group), StartedUnixNanos: s.StartedAt.UnixNano(),
			SupervisorPid: int64(s.Supervisor), StopTimeoutNanos: int64(s.StopTimeout),
		}}})
	}
	for chunk := range slices.Chunk(e.Stdout, maxOutputBytes) {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Stdout{Stdout: chunk}})
	}
	for chunk := range slices.Chunk(e.Stderr, maxOutputBytes) {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Stderr{Stderr: chunk}})
	}
	if e.Warning != "" {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Warning{Warning: text(e.Warning)}})
	}
	if e.Progress != "" {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Progress{Progress: text(e.Progress)}})
	}
	if e.Link != "" {
		send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Link{Link: text(string(e.Link))}})
	}
	if file := e.Attachment; file != nil {
		for rest, more := file.Data, true; more; {
			n := min(len(rest), maxOutputBytes)
			more = n < len(rest)
			send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_Attachment{Attachment: &pb.AttachmentPart{
				Name: text(file.Name), ContentType: text(file.ContentType), Data: rest[:n], More: more,
			}}})
			rest = rest[n:]
		}
	}
}

// eventDecoder joins the parts of an attachment.
type eventDecoder struct{ attached []byte }

// decode reports whether the message completes an event.
func (d *eventDecoder) decode(m *pb.ExecuteResponse) (_ shared.Event, complete bool) {
	part := m.GetAttachment()
	if part == nil {
		return decodeEvent(m), true
	}
	if d.attached == nil && part.GetMore() { // Growing it part by part would make several times its size in garbage.
		d.attached = make([]byte, 0, shared.MaxAttachmentBytes)
	}
	if len(d.attached) <= shared.MaxAttachmentBytes {
		d.attached = append(d.attached, part.GetData()...)
	}
	if part.GetMore() {
		return shared.Event{}, false
	}
	file := &shared.Attachment{Name: part.GetName(), ContentType: part.GetContentType(), Data: d.attached}
	d.attached = nil
	if len(file.Data) > shared.MaxAttachmentBytes {
		return shared.Event{Warning: "Not attaching a file that is over the limit of 10 MiB."}, true
	}
	return shared.Event{Attachment: file}, true
}

func decodeEvent(m *pb.ExecuteResponse) shared.Event {
	event := shared.Event{
		Stdout: m.GetStdout(), Stderr: m.GetStderr(),
		Warning: m.GetWarning(), Progress: m.GetProgress(), Link: shared.LinkState(m.GetLink()),
	}
	if in := m.GetInvocation(); in != nil {
		event.Invocation = &shared.Invocation{
			Command: in.GetCommand(),
			Args:    in.GetArgs(),
			Cwd:     in.GetCwd(),
			Env:     in.GetEnv(),
		}
	}
	if s := m.GetSpawned(); s != nil {
		event.Spawned = &shared.Spawned{
			PID: int(s.GetPid()), Group: int(s.GetGroup()), StartedAt: time.Unix(0, s.GetStartedUnixNanos()).UTC(),
			Supervisor: int(s.GetSupervisorPid()), StopTimeout: time.Duration(s.GetStopTimeoutNanos()),
		}
	}
	return event
}
