package task

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// restarted is a host with the real plugin, and a server that records the writes it gets.
type restarted struct {
	*testing.T
	host     *host.Host
	work     string
	server   *httptest.Server
	answers  sync.Map // "METHOD PATH" → a JSON body or an HTTP status
	nextOnly sync.Map // "METHOD PATH" → a function that answers the next such call
	calledAt sync.Map // "METHOD PATH" → the first time
	writes   chan string
}

func newRestarted(t *testing.T) *restarted {
	r := &restarted{T: t, work: t.TempDir(), writes: make(chan string, 100)}
	var err error
	if r.host, err = host.New(host.Options{Dir: testbed.Dir(t), FallbackDir: filepath.Dir(testbed.Plugin(t, "1.0.0"))}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.host.Close)
	r.answers.Store("GET /issues/t", `{"status":"in_progress"}`)
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		call := req.Method + " " + strings.TrimPrefix(req.URL.Path, "/api")
		r.calledAt.LoadOrStore(call, time.Now())
		if req.Method != http.MethodGet {
			r.writes <- call
		}
		answer, _ := r.answers.Load(call)
		if special, found := r.nextOnly.LoadAndDelete(call); found {
			special.(func(http.ResponseWriter))(w)
			return
		}
		if status, isStatus := answer.(int); isStatus {
			w.WriteHeader(status)
		}
		fmt.Fprint(w, cmp.Or(answer, "{}"))
	}))
	t.Cleanup(r.server.Close)
	return r
}

const billedJob = `echo rows > f; echo '{"summary":"Done.","costUsd":1,"attachments":["f"]}'`

func (r *restarted) execute(id, line, token string, gone <-chan struct{}) Outcome {
	config, _ := json.Marshal(object{"command": line, "shell": true, "surviveRestart": true, "timeoutSec": 999, "closeIssueOnSuccess": true})
	runner := Runner{Adapter: r.host.Adapter("process")}
	defer runner.Wait()
	return runner.Execute(r.Context(), shared.Request{
		RunID: id, Agent: shared.Agent{ID: "a", CompanyID: "c"}, APIURL: r.server.URL, AuthToken: token, Config: config, Context: []byte(assigned), BaseDir: r.work,
	}, nil, gone)
}

func (r *restarted) listed() host.Run {
	runs, _ := r.host.Runs(r.Context(), true)
	return append(runs, host.Run{})[0]
}

func (r *restarted) want(delivery string, writes ...string) {
	r.Helper()
	var got []string
	for len(r.writes) > 0 {
		got = append(got, <-r.writes)
	}
	if run := r.listed(); !strings.HasPrefix(run.Delivery+run.DeliveryError, delivery) || (delivery == "") != (run.Delivery == "") || !slices.Equal(got, writes) {
		r.Errorf("the run is %+v, after the writes %q", run, got)
	}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

const attach, bill, comment, setStatus = "POST /companies/c/issues/t/attachments", "POST /companies/c/cost-events", "POST /issues/t/comments", "PATCH /issues/t"

func TestOnlyAResultThatPaperclipDroppedIsDelivered(t *testing.T) {
	r := newRestarted(t)
	r.answers.Store("GET /heartbeat-runs/r", `{"status":"succeeded"}`)
	r.execute("r", billedJob, "made-up-token", nil)
	r.want("", attach, setStatus)

	r = newRestarted(t)
	r.answers.Store("GET /heartbeat-runs/r", `{"status":"interrupted"}`)
	r.execute("r", billedJob, "made-up-token", nil)
	r.want("delivered", attach, setStatus, bill, comment)
}

func TestPaperclipIsLeftAloneWhileItRecordsAResult(t *testing.T) {
	r := newRestarted(t)
	r.execute("r", "true", "made-up-token", nil)
	closedAt, _ := r.calledAt.Load(setStatus)
	askedAt, _ := r.calledAt.Load("GET /heartbeat-runs/r")
	if pause := askedAt.(time.Time).Sub(closedAt.(time.Time)); pause < recordingTime {
		t.Errorf("the run's token was used %v after the result", pause)
	}
}

func TestOneLookAtTheRunServesAHandoverToo(t *testing.T) {
	r := newRestarted(t)
	r.answers.Store("GET /issues/t", `{"status":"in_progress","executionPolicy":{"stages":[{}]}}`)
	r.answers.Store("GET /heartbeat-runs/r", http.StatusNotFound)
	r.nextOnly.Store("GET /heartbeat-runs/r", func(w http.ResponseWriter) { fmt.Fprint(w, `{"status":"succeeded"}`) })
	r.execute("r", "true", "made-up-token", nil)
	r.want("", setStatus, setStatus)
}

func TestACallThatMayHaveWorkedIsNotRepeated(t *testing.T) {
	r := newRestarted(t)
	r.answers.Store(bill, http.StatusBadGateway)
	r.execute("r", billedJob, "made-up-token", closed)
	r.want("failedCould not bill the cost of 100 cents", attach, bill, comment, setStatus)
}

func TestACallIsRepeatedThatWasRefusedWhileTheRunWasBeingLost(t *testing.T) {
	r := newRestarted(t)
	refuse := func(call string, status int, message string) {
		r.nextOnly.Store(call, func(w http.ResponseWriter) { http.Error(w, fmt.Sprintf(`{"error":%q}`, message), status) })
	}
	refuse(bill, http.StatusForbidden, "Credential acquisition requires this agent's active run")
	refuse(setStatus, http.StatusConflict, "Issue run ownership conflict")
	r.execute("r", billedJob, "made-up-token", closed)
	r.want("delivered", attach, bill, bill, comment, setStatus, setStatus)
}

func TestDeliveryEndsWithTheToken(t *testing.T) {
	r := newRestarted(t)
	r.server.Close()
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Unix()+2))
	r.execute("r", billedJob, "header."+claims+".signature", closed)
	r.want("failedPaperclip did not return before the run's token expired")
}

func TestNoSecondCopyStartsAndACancelStillArrives(t *testing.T) {
	r := newRestarted(t)
	var first sync.WaitGroup
	first.Go(func() { r.execute("r", "exec sleep 999", "made-up-token", closed) })
	testbed.Until(t, "the run", func() bool { return r.listed().Delivery == "pending" })
	if second := r.execute("again", "echo ran", "made-up-token", nil); !gjson.GetBytes(second.ResultJSON, "skipped").Bool() {
		t.Errorf("a second wake gave %+v", second)
	}
	r.answers.Store("GET /heartbeat-runs/r", `{"status":"cancelled"}`)
	first.Wait()
	if r.want("delivered", comment); r.listed().ErrorCode != shared.CodeCancelled {
		t.Errorf("the run is %+v", r.listed())
	}
}

func TestSurvivingNeedsATimeout(t *testing.T) {
	if a := execute(t, &stub{}, `{"surviveRestart":true}`, assigned, nil); !strings.Contains(a.ErrorMessage, "needs timeoutSec") {
		t.Errorf("the result is %+v", a.Result)
	}
}
