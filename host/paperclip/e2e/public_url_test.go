//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// behindSignIn gives the server a public URL that answers every call with a sign-in page.
func behindSignIn(s server) {
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			s.Errorf("a token went to the sign-in page, with %s", r.URL)
		}
		fmt.Fprint(w, "<html>Sign in</html>")
	}))
	s.Cleanup(page.Close)
	s.env = append(s.env, "PAPERCLIP_PUBLIC_URL="+page.URL, "http_proxy="+page.URL)
}

func TestBehindAPublicURLThatDoesNotWork(t *testing.T) {
	t.Parallel()
	binaries := testbed.Binaries(t, "1.0.0")
	s := newServer(t, "authenticated", behindSignIn)
	s.signUp()
	s.company = s.api("POST /companies", object{"name": "Example Co"}).Get("id").Str
	s.manage(binaries, "paperclip", "install")
	s.fansOutSideBySide()
}

func (s server) fansOutSideBySide() {
	const count = 20
	report := s.api("POST /companies/:company/adapters/process/test-environment", object{"adapterConfig": shell("true")})
	s.mentions(report.Get(`checks.#(code=="api_reachable").message`).Str, s.url, "does not work from here")

	// No worker ends before all have started.
	dir := s.mkdir("jobs/side-by-side")
	s.hireAs("Day", shell(fmt.Sprintf(`curl -fsS -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me" | grep -q '"Day"' || exit 1
		echo "$PAPERCLIP_PARAM_DAY" > "$PAPERCLIP_OUTPUT_DIR/day.csv"; touch "started-$PAPERCLIP_PARAM_DAY"
		until [ "$(ls | grep -c started)" = %d ]; do sleep 0.5; done`, count), object{"cwd": dir}), nil)
	var subtasks []object
	var rows string
	for day := range count {
		subtasks = append(subtasks, object{"title": fmt.Sprint("Load ", day), "assignee": "Day", "params": object{"day": day}})
		rows += fmt.Sprintln(day)
	}
	parent := s.hire(shell(`curl -fsS -o /dev/null -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me" || exit 1
		[ "$PAPERCLIP_SUBTASKS_FILE" ] || exec cat; cat "$PAPERCLIP_INPUTS_DIR"/*/* > "$PAPERCLIP_OUTPUT_DIR/report.csv"`,
		object{"stdin": encoded(object{"subtasks": subtasks}), "inputs": "*.csv", "sandbox": true}))
	issue := s.assign(parent, "Load the days")
	s.reaches(issue, "done")
	if got := s.report(issue); got != rows {
		s.Errorf("the join has the rows %q", got)
	}
}
