//go:build linux

package host_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// This is not among the plugin's own tests, whose binary is also each helper: rapid would slow every start of it.
func TestGuessesLeaveTheSessionWhole(t *testing.T) {
	k := withPlugin(t, host.Options{})
	rapid.Check(t, func(t *rapid.T) {
		guess := rapid.StringMatching(`[a-z_]{6,12}|[1-9][0-9]{5,9}`).Draw(t, "guess")
		session, _ := json.Marshal(map[string]any{
			guess:  "x" + guess,
			"list": []any{guess, json.Number("1" + strings.Trim(guess, "abcdefghijklmnopqrstuvwxyz_"))},
		})
		config, _ := json.Marshal(map[string]any{
			"command": `cat; cp "$PAPERCLIP_CONTEXT_FILE" context`,
			"shell":   true,
			"stdin":   `{"sessionParams":` + string(session) + "}",
			"env":     map[string]string{"DB_PASS": guess, "DSN": "postgres://etl:" + guess + "@db"},
		})
		r := k.execute(k.Context(), shared.Request{Config: config, Session: session, BaseDir: k.work}, nil)
		if r.ErrorCode != "" || r.ExitCode == nil || *r.ExitCode != 0 || r.Signal != "" || r.TimedOut {
			t.Fatalf("the run failed with %s: %s", r.ErrorCode, r.ErrorMessage)
		}
		context, _ := os.ReadFile(k.work + "/context")
		got, warnings := gjson.GetBytes(context, "session").Raw, gjson.GetBytes(r.ResultJSON, "adapterWarnings").Raw
		if string(r.SessionParams) != string(session) || got != string(session) || warnings != "" {
			t.Fatalf("%s came back as %s, and reached the command as %s. %s", session, r.SessionParams, got, warnings)
		}
	})
}
