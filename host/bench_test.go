//go:build linux

package host_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// inTurns times both functions alternately, so that a noisy machine slows them alike, and reports their medians.
func inTurns(b *testing.B, batch int, ours, bare func()) {
	var times [2][]time.Duration
	for b.Loop() {
		for i, work := range []func(){ours, bare} {
			for range batch {
				start := time.Now()
				work()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMS(times[0]), "host-ms")
	b.ReportMetric(medianMS(times[1]), "bare-ms")
	b.ReportMetric(medianMS(times[0])/medianMS(times[1]), "ratio")
}

func medianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

func benchRun(b *testing.B, req shared.Request) func() {
	h, err := host.New(host.Options{Dir: testbed.Dir(b), FallbackDir: filepath.Dir(testbed.Plugin(b, "1.0.0"))})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(h.Close)
	run := func() {
		if result, err := h.Adapter("process").Execute(context.Background(), req, nil); err != nil || result.ErrorCode != "" {
			b.Fatal(result.ErrorMessage, err)
		}
	}
	run()
	return run
}

func bareRun(b *testing.B, name string, args ...string) func() {
	return func() {
		cmd := exec.Command(name, args...)
		cmd.Stdout, cmd.Stderr = struct{ io.Writer }{io.Discard}, struct{ io.Writer }{io.Discard}
		if err := cmd.Run(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkTrue(b *testing.B) {
	ours := benchRun(b, shared.Request{Config: []byte(`{"command":"/bin/true"}`), AuthToken: "a-run-token-to-mask"})
	inTurns(b, 50, ours, bareRun(b, "/bin/true"))
}

func BenchmarkSandboxedTrue(b *testing.B) {
	ours := benchRun(b, shared.Request{Config: []byte(`{"command":"/bin/true","sandbox":true}`), BaseDir: b.TempDir()})
	inTurns(b, 20, ours, bareRun(b, "/bin/true"))
}

func BenchmarkSandboxed10000Chmods(b *testing.B) {
	const line = "touch f; yes f | head -n 10000 | xargs chmod 600"
	dir := b.TempDir()
	config, _ := json.Marshal(map[string]any{"command": line, "shell": true, "sandbox": true})
	inTurns(b, 1, benchRun(b, shared.Request{Config: config, BaseDir: dir}), bareRun(b, "sh", "-c", `cd "$0"; `+line, dir))
}

func BenchmarkLogsWith20Secrets(b *testing.B) {
	const line = "yes '2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms' | head -c 67108864"
	env := map[string]string{}
	for i := range 20 {
		env[fmt.Sprintf("SERVICE%d_TOKEN", i)] = fmt.Sprintf("%c%c-made-up/%016x", 'a'+i, 'A'+i, uint64(i+1)*0x9E3779B97F4A7C15)
	}
	config, _ := json.Marshal(map[string]any{"command": line, "shell": true, "env": env})
	inTurns(b, 1, benchRun(b, shared.Request{Config: config}), bareRun(b, "sh", "-c", line))
}

func BenchmarkColdRunWithTenVersions(b *testing.B) {
	dir, cli := testbed.Dir(b), testbed.Build(b, testbed.HostPackage)
	for minor := range 10 {
		bareRun(b, cli, "--dir", dir, "install", testbed.Plugin(b, fmt.Sprintf("1.%d.0", minor)))()
	}
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		bareRun(b, cli, "--dir", dir, "run", "--", "true")()
		times = append(times, time.Since(start))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMS(times), "cli-ms")
}
