//go:build linux

package host_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func pipelineHost(t *testing.T) (h *host.Host, dir string) {
	dir = testbed.Binaries(t, "1.0.0")
	h, err := host.New(host.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return h, dir
}

func TestNoInputsNameLeavesItsFolder(t *testing.T) {
	h, _ := pipelineHost(t)
	req := shared.Request{
		Config: []byte(`{"command":"cd $PAPERCLIP_INPUTS_DIR; find . -type f | LC_ALL=C sort | cut -c 3-","shell":true}`),
	}
	for _, name := range []string{"../../x", "/etc/passwd", "..", ".", "", "-rf", ".env", "a\nb\x00", `c\d`, "A.csv", "a.csv", "a-2.csv", "a.csv", "subtask-001", strings.Repeat("é", 300) + ".csv"} {
		req.Inputs = append(req.Inputs, shared.Input{Name: name, Path: "pipeline_test.go"})
	}
	req.Subtasks = []shared.SubtaskResult{{Inputs: req.Inputs[:1]}}
	want := "A.csv _ _-rf _. _.. _.._.._x _.env _etc_passwd _subtask-001 a-2-2.csv a-2.csv a-3.csv a_b_ c_d subtask-001/_.._.._x " + strings.Repeat(
		"é",
		100,
	) + ".csv"
	if result, err := h.Adapter("process").
		Execute(t.Context(), req, nil); err != nil ||
		strings.ReplaceAll(result.Summary, "\n", " ") != want {
		t.Errorf("got %q, %v", result.Summary, err)
	}
}

func TestAnEmptyStateCrossesTheWire(t *testing.T) {
	h, _ := pipelineHost(t)
	for given, req := range map[string]shared.Request{
		"":  {Config: []byte(`{"command":"cat $PAPERCLIP_STATE_FILE","shell":true,"state":true}`)},
		"7": {Config: []byte(`{"command":"cat $PAPERCLIP_STATE_FILE; : > $PAPERCLIP_STATE_FILE","shell":true}`), State: []byte("7")},
	} {
		if result, err := h.Adapter("process").
			Execute(t.Context(), req, nil); err != nil || result.Summary != given || result.State == nil ||
			len(result.State) > 0 {
			t.Errorf("got %+v, %v", result, err)
		}
	}
}

// Every later release must open this.
func TestStoredStateOpensWhole(t *testing.T) {
	h, dir := pipelineHost(t)
	if err := h.SetState("a/1", nil); err != nil {
		t.Fatal(err)
	}
	for stored, want := range map[string]string{`{"v":1,"data":"/wAK","run":"r","task":"t"}`: "\xff\x00\n", `{"v":2,"data":7}`: "of a later release", `{"v":1,"da`: "is damaged"} {
		if err := os.WriteFile(filepath.Join(dir, "runs/state/a%2F1.json"), []byte(stored), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := h.State("a/1"); string(got) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gave %q, %v", stored, got, err)
		}
	}
}

func TestInputsPastTheirLimitsAreRefused(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := errors.Join(os.WriteFile(large, nil, 0o600), os.Truncate(large, 1<<30+1)); err != nil {
		t.Fatal(err)
	}
	h, err := host.New(host.Options{Dir: testbed.Dir(t), FallbackDir: testbed.Binaries(t, "1.0.0")})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	input := []shared.Input{{Name: "a", Path: large}}
	for want, req := range map[string]shared.Request{
		"10001 input files": {Inputs: slices.Repeat(input, 10_001)},
		"2 GiB":             {Inputs: input, Subtasks: []shared.SubtaskResult{{Inputs: input}}},
	} {
		req.Config = []byte(`{"command":"true"}`)
		if result, _ := h.Adapter("process").
			Execute(t.Context(), req, nil); !result.NotStarted ||
			!strings.Contains(result.ErrorMessage, want) {
			t.Errorf("the result is %+v, want %s", result, want)
		}
	}
}
