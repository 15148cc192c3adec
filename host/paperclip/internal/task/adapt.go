package task

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Describe adds this package's keys to the adapter's.
func (t *Runner) Describe(ctx context.Context) (shared.Description, error) {
	own, err := t.Adapter.Describe(ctx)
	all := own
	for _, key := range agentconfig.TaskKeys() {
		field := key.Field
		field.Hint = strings.ReplaceAll(key.Hint, "`", "")
		if !own.Documents(field.Key) {
			all.Fields = append(slices.Clip(all.Fields), field)
			all.ConfigDoc += fmt.Sprintf("\n\n`%s`: %s", key.Key, key.Hint)
		}
	}
	return all, err
}

// TestEnvironment tests this package's keys too, and says which plugin answered.
func (t *Runner) TestEnvironment(ctx context.Context, req shared.Request) (shared.Report, error) {
	settings, problem := agentconfig.ReadTask(req.Config)
	req, _ = t.forAdapter(ctx, req, settings)
	report, err := t.Adapter.TestEnvironment(ctx, req)
	if err != nil || t.readsAllKeys.Load() {
		return report, err
	}
	if problem != nil {
		report.Checks = append(report.Checks, invalid(problem).Report().Checks...)
	}
	own, err := t.Adapter.Describe(ctx)
	report.Checks = append(report.Checks, shared.Check{
		Code:    "adapter_version",
		Level:   shared.LevelInfo,
		Message: fmt.Sprintf("Tested by %s %s.", own.Type, own.Version),
	})
	return report, err
}

// forAdapter spares another adapter the keys that it knows nothing of, and might refuse: Paperclip's and this
// package's. It returns the timeout if that is for this package to keep.
func (t *Runner) forAdapter(
	ctx context.Context, req shared.Request, s agentconfig.Task,
) (_ shared.Request, timeout time.Duration) {
	if t.readsAllKeys.Load() {
		return req, 0
	}
	own, err := t.Adapter.Describe(ctx)
	config := gjson.ParseBytes(req.Config)
	t.readsAllKeys.Store(own.Type == shared.TypeProcess)
	if err != nil || t.readsAllKeys.Load() || !config.IsObject() {
		return req, 0 // The adapter says what is wrong.
	}
	var kept []string
	for name, value := range config.ForEach {
		switch key := name.Str; {
		case key == "env" && isFromPaperclip(value) && !own.Documents(key):
			req.RunEnv = withVariables(req.RunEnv, value)
		case own.Documents(key), !agentconfig.IsPaperclipKey(key) && !agentconfig.IsTaskKey(key):
			kept = append(kept, name.Raw+":"+value.Raw)
		}
	}
	req.Config = []byte("{" + strings.Join(kept, ",") + "}")
	if own.Documents("timeoutSec") {
		return req, 0
	}
	return req, s.Timeout
}

// isFromPaperclip recognises an env as Paperclip passes it, which puts variables of its own into every config.
func isFromPaperclip(env gjson.Result) bool {
	return env.Raw == "{}" || strings.Contains(env.Raw, `"PAPERCLIP_`)
}

func withVariables(runEnv map[string]string, env gjson.Result) map[string]string {
	all := map[string]string{}
	for name, value := range env.Map() {
		all[name] = value.String()
	}
	maps.Copy(all, runEnv)
	return all
}
