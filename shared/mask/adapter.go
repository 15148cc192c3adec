package mask

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Adapter returns an adapter that masks each request's Secrets and AuthToken in all that inner reports, and says so
// with shared.CapabilityMasking.
func Adapter(inner shared.Adapter) shared.Adapter { return masking{inner} }

type masking struct{ inner shared.Adapter }

// ForRequest returns a masker for the request's Secrets and tokens.
func ForRequest(req shared.Request) *Masker {
	secrets := append([]string{req.AuthToken}, req.Secrets...)
	for _, server := range req.MCPServers {
		if server.Token != req.AuthToken {
			secrets = append(secrets, server.Token)
		}
	}
	return New(secrets...)
}

func (a masking) Describe(ctx context.Context) (shared.Description, error) {
	description, err := a.inner.Describe(ctx)
	description.Capabilities = append(slices.Clip(description.Capabilities), shared.CapabilityMasking)
	return description, err
}

func (a masking) TestEnvironment(ctx context.Context, req shared.Request) (shared.Report, error) {
	m := ForRequest(req)
	report, err := a.inner.TestEnvironment(ctx, req)
	report.Checks = slices.Clone(report.Checks)
	for i, check := range report.Checks {
		report.Checks[i].Message, report.Checks[i].Hint = m.Text(check.Message), m.Text(check.Hint)
	}
	return report, m.error(err)
}

func (a masking) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	m := ForRequest(req)
	stdout, stderr := m.Stream(), m.Stream()
	send := func(event shared.Event, out, errOut []byte) {
		event.Stdout, event.Stderr = out, errOut
		if !isEmpty(event) {
			sink.Send(event)
		}
	}
	var leftOut []string
	result, err := a.inner.Execute(ctx, req, func(event shared.Event) {
		masked := m.event(event)
		if event.Attachment != nil && masked.Attachment == nil {
			leftOut = append(leftOut, masked.Warning)
		}
		send(masked, stdout.Next(event.Stdout), stderr.Next(event.Stderr))
	})
	send(shared.Event{}, stdout.Flush(), nil)
	send(shared.Event{}, nil, stderr.Flush())
	masked := m.result(result)
	masked.LeftOut = append(masked.LeftOut, leftOut...)
	if !bytes.Equal(masked.SessionParams, result.SessionParams) {
		sink.Send(shared.Event{
			Warning: "sessionParams held a secret, which is masked, so the next run gets " + Mark + " in its place.",
		})
	}
	return masked, m.error(err)
}

func isEmpty(event shared.Event) bool {
	return event.Invocation == nil && event.Spawned == nil &&
		len(event.Stdout)+len(event.Stderr)+len(event.Warning)+len(event.Progress) == 0 &&
		event.Attachment == nil && event.Link == ""
}

// event masks all but the output.
func (m *Masker) event(event shared.Event) shared.Event {
	if file := event.Attachment; file != nil {
		event.Attachment = &shared.Attachment{Name: m.Text(file.Name), ContentType: m.Text(file.ContentType), Data: file.Data}
		if err := m.CheckFile(file.Data); err != nil {
			event.Attachment, event.Warning = nil, fmt.Sprintf("Not attaching %s: %v.", file.Name, err)
		}
	}
	event.Warning, event.Progress = m.Text(event.Warning), m.Text(event.Progress)
	event.Link = shared.LinkState(m.Text(string(event.Link)))
	if in := event.Invocation; in != nil {
		event.Invocation = &shared.Invocation{
			Command: m.Text(in.Command),
			Cwd:     m.Text(in.Cwd),
			Args:    slices.Clone(in.Args),
			Env:     map[string]string{},
		}
		for i, arg := range in.Args {
			event.Invocation.Args[i] = m.Text(arg)
		}
		for name, value := range in.Env {
			event.Invocation.Env[m.Text(name)] = m.Text(value)
		}
	}
	return event
}

func (m *Masker) result(r shared.Result) shared.Result {
	for _, text := range []*string{
		&r.ErrorMessage, &r.ErrorFamily, &r.RetryNotBefore, &r.Summary, &r.UsageBasis, &r.Provider, &r.Biller, &r.Model, &r.BillingType,
		&r.SessionID, &r.SessionDisplayID, (*string)(&r.Signal), (*string)(&r.TaskStatus), (*string)(&r.OnSubtaskFailure),
	} {
		*text = m.Text(*text)
	}
	r.LeftOut = slices.Clone(r.LeftOut)
	for i, sentence := range r.LeftOut {
		r.LeftOut[i] = m.Text(sentence)
	}
	r.Subtasks = slices.Clone(r.Subtasks)
	for i, s := range r.Subtasks {
		r.Subtasks[i] = shared.Subtask{
			Title:           m.Text(s.Title),
			Description:     m.Text(s.Description),
			AssigneeAgentID: m.Text(s.AssigneeAgentID),
			Assignee:        m.Text(s.Assignee),
			Params:          m.JSON(s.Params),
		}
	}
	r.ErrorMeta, r.Question, r.SessionParams, r.ResultJSON = m.JSON(r.ErrorMeta), m.JSON(r.Question),
		m.Declared().JSON(r.SessionParams), m.JSON(r.ResultJSON)
	return r
}

// maskedError keeps what errors.Is needs.
type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string { return e.text }

func (e maskedError) Unwrap() error { return e.cause }

func (m *Masker) error(err error) error {
	if err == nil {
		return nil
	}
	return maskedError{m.Text(err.Error()), err}
}
