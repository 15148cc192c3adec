//go:build linux

package host_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Here "bare" is the same run with "resultFrom": "file", which has no reader follow it.
func BenchmarkReadingAStream(b *testing.B) {
	for name, line := range map[string]string{
		"plain": "2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms",
		"json":  `{"time":"2030-01-31T09:00:00Z","level":"info","msg":"loaded batch 4711","ms":12}`,
	} {
		b.Run(name, func(b *testing.B) {
			run := func(source string) func() {
				config, _ := json.Marshal(map[string]any{
					"command":    `yes "$1" | head -c 268435456`,
					"args":       []string{line},
					"shell":      true,
					"resultFrom": source,
				})
				return benchRun(b, shared.Request{Config: config, AuthToken: "a-run-token-to-mask"})
			}
			testbed.InTurns(b, 1, run("auto"), run("file"))
		})
	}
}

// The client times itself, on one TLS connection. "Bare" is the same sandbox with the host listed, and the key in hand.
func BenchmarkBroker(b *testing.B) {
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mebibytes, _ := strconv.Atoi(r.URL.Path[1:])
		for block := []byte(strings.Repeat("data: {}\n\n", min(mebibytes, 1)<<20/10)); mebibytes > 0; mebibytes-- {
			_, _ = w.Write(block)
		}
	}))
	defer api.Close()
	dir := b.TempDir()
	roots := filepath.Join(dir, "roots.pem")
	h, err := host.New(host.Options{Dir: testbed.Dir(b), FallbackDir: filepath.Dir(testbed.Plugin(b, "1.0.0"))})
	if err != nil ||
		os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o644) != nil {
		b.Fatal(err)
	}
	defer h.Close()
	const client = `import http.client, os, statistics, sys, time
c = http.client.HTTPSConnection(sys.argv[1])
def get(path):
    start = time.perf_counter(); c.request("GET", path, headers={"X-Key": os.environ["K"]}); r = c.getresponse()
    while r.read(1 << 20): pass
    return (time.perf_counter() - start) * 1000
print(statistics.median(get("/0") for _ in range(300)), get("/256"))`
	address, totals := api.Listener.Addr().String(), map[string]float64{}
	for b.Loop() {
		for side, box := range map[string]any{"brokered": map[string]any{"secrets": "K " + api.URL}, "bare": map[string]any{"network": address}} {
			config, _ := json.Marshal(map[string]any{
				"command": "python3",
				"args":    []string{"-c", client, address},
				"sandbox": box,
				"env":     map[string]string{"K": "made-up-key-of-the-model-0123456789"},
			})
			result, err := h.Adapter("process").
				Execute(context.Background(), shared.Request{Config: config, BaseDir: dir, HostEnv: append(os.Environ(), "SSL_CERT_FILE="+roots)}, nil)
			var request, download float64
			if _, unread := fmt.Sscan(result.Summary, &request, &download); err != nil || unread != nil {
				b.Fatal(result.Summary, err)
			}
			totals[side+"-request-ms"] += request
			totals[side+"-256MiB-ms"] += download
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, total := range totals {
		b.ReportMetric(total/float64(b.N), unit)
	}
	reportSupervisorPeak(b)
}
