//go:build linux

package plugin

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	k := newKit(t)
	req := k.request(shell(`echo $NAMED $API_KEY $db_password $PAPERCLIP_API_KEY $DB $MANY $SHORT_TOKEN $PUBLIC
		printf %s "$NAMED" | base64; printf '%s\n' "$PEM_KEY" | sed -n 2p
		echo "{\"summary\":\"$NAMED\",\"sessionParams\":{\"$NAMED\":1},\"resultJson\":{\"k\":[\"$API_KEY\"]}}" > "$PAPERCLIP_RESULT_FILE"
		echo "failed with $1" >&2; exit 1`, object{
		"args": []string{"made-up-named"}, "made-up-named": 1,
		"env": object{
			"NAMED":       "made-up-named",
			"API_KEY":     "made-up-key",
			"db_password": "made-up-lower",
			"SHORT_TOKEN": "12345",
			"PUBLIC":      "public-value",
			"DB":          "postgres://etl:made-up%40pw@db:5432/x",
			"MANY":        "jdbc:pg://a,b/x?password=made-up-query",
			"PEM_KEY":     "made-up-line-one\nmade-up-line-two\n",
		},
	}))
	req.Secrets = []string{"made-up-named"}
	r := k.send(req).fails(shared.CodeExitNonzero, "failed with ***")
	equal(t, "stdout", r.out,
		"*** *** *** *** postgres://etl:***@db:5432/x jdbc:pg://a,b/x?password=*** 12345 public-value\n***\n***\n")
	everything, _ := json.Marshal([]any{r.Result, r.invocation, r.warnings, r.err})
	lacks(t, "the run's reports", string(everything), "made-up")
	equal(t, "a short secret in the invocation", r.invocation.Env["SHORT_TOKEN"], "***")

	req = k.request(object{"command": "made-up-named"})
	req.Secrets = []string{"made-up-named"}
	k.send(req).fails(shared.CodeCommandNotFound, `"***"`)
}

func TestSecretInTwoWrites(t *testing.T) {
	k := newKit(t)
	k.sh("mkfifo resume").succeeds()
	config := shell(`printf 'before made-up'; cat resume; echo -value after; printf made-`,
		object{"env": object{"A_TOKEN": "made-up-value"}})
	k.execute(t.Context(), k.request(config), func(out string) {
		if out == "before " {
			k.must(os.WriteFile(k.work+"/resume", nil, 0))
		}
	}).prints("before *** after\nmade-")
}

func TestMaskingDoesNotDamageAResult(t *testing.T) {
	r := newKit(
		t).report(`{"summary":"pin 123456","usage":{"inputTokens":1234567},"resultJson":{"pin":123456,"text":"123456"}}`,
		object{"env": object{"PIN_SECRET": "123456", "ODD_KEY": "summary"}}).
		succeeds()
	equal(t, "the summary", r.Summary, "pin ***")
	equal(t, "the tokens", r.Usage.InputTokens, 1234567)
	equal(t, "the detail", r.detail("[pin,text]").Raw, `[123456,"***"]`)
}

func TestInheritedCredentialIsMasked(t *testing.T) {
	k := newKit(t)
	req := k.request(
		shell(`echo $AWS_SECRET_ACCESS_KEY $MONKEY $1`, object{"args": []string{"postgres://etl:made-up-pw@db"}}))
	req.HostEnv = []string{"AWS_SECRET_ACCESS_KEY=made-up-Aws77Key", "MONKEY=banana"}
	k.send(req).prints("*** banana postgres://etl:***@db\n")
}

func TestDeclaredSecretInTheSessionIsMaskedWithAWarning(t *testing.T) {
	r := newKit(t).report(`{"sessionParams":{"token":"made-up-run-token"}}`).succeeds()
	equal(t, "the session", string(r.SessionParams), `{"token":"***"}`)
	contains(t, "the warnings", r.warnings, "sessionParams held a secret")
}
