package serve

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestServersOwnSettingsDoNotReachAJob(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(config, []byte(`{"storage":{"provider":"s3"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	const env = `"NODE_ENV":"production","PORT":"1","HOST":"h","npm_config_omit":"dev","NODE_CHANNEL_FD":"3","NPM_TOKEN":"t","AWS_REGION":"r","HOME":"/nonexistent"`
	for call, want := range map[string]string{
		`{"env":{` + env + `}}`: "AWS_REGION HOME NPM_TOKEN PATH",
		`{"env":{` + env + `},"config":{"inheritEnv":["*","NODE_ENV","npm_*"]}}`:   "AWS_REGION HOME NODE_ENV NPM_TOKEN PATH npm_config_omit",
		`{"env":{` + env + `,"PAPERCLIP_SECRETS_PROVIDER":"aws_secrets_manager"}}`: "HOME NPM_TOKEN PAPERCLIP_SECRETS_PROVIDER PATH",
		fmt.Sprintf(`{"env":{%s,"PAPERCLIP_CONFIG":%q}}`, env, config):             "HOME NPM_TOKEN PAPERCLIP_CONFIG PATH",
	} {
		in, _ := translate(frame{payload: []byte(call)})
		var names []string
		for _, entry := range in.HostEnv[1:] {
			name, _, _ := strings.Cut(entry, "=")
			names = append(names, name)
		}
		slices.Sort(names)
		if strings.Join(names, " ") != want || in.APIURL != "http://h:1" {
			t.Errorf("%s gave %q and %s", call, names, in.APIURL)
		}
	}
}

func TestLongNumbersStayExact(t *testing.T) {
	const session = `{"at":[1790000000123456789,-9007199254740993,0.12345678901234567891,1e999],"n":5,"ratio":0.30000000000000004,"text":"{\"$number\":\"1\"}"}`
	p := newPeer(t.Context(), t, func(_ context.Context, req shared.Request, _ shared.Sink) shared.Result {
		return shared.Result{
			SessionParams: []byte(session),
			ResultJSON:    []byte(`{"id":1790000000123456789,"rows":5}`),
			Summary:       string(req.Session),
		}
	})
	p.send("execute", 1, "{}")
	first := gjson.Parse(p.expect("result"))
	if got := first.Get("resultJson.{id,rows}").Raw; got != `{"id":"1790000000123456789","rows":5}` ||
		first.Get("sessionParams.at.0").Type == gjson.Number {
		t.Errorf("JavaScript would round %s", first.Raw)
	}
	p.send("execute", 2, `{"runtime":{"sessionParams":`+first.Get("sessionParams").Raw+`}}`)
	if got := gjson.Get(p.expect("result"), "summary").Str; got != session {
		t.Errorf("the session came back as %s", got)
	}
}
