//go:build linux

package host_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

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
	testbed.InTurns(b, 50, ours, bareRun(b, "/bin/true"))
}

func BenchmarkSandboxedTrue(b *testing.B) {
	ours := benchRun(b, shared.Request{Config: []byte(`{"command":"/bin/true","sandbox":true}`), BaseDir: b.TempDir()})
	testbed.InTurns(b, 20, ours, bareRun(b, "/bin/true"))
}

func BenchmarkSandboxed10000Chmods(b *testing.B) {
	const line = "touch f; yes f | head -n 10000 | xargs chmod 600"
	dir := b.TempDir()
	config, _ := json.Marshal(map[string]any{"command": line, "shell": true, "sandbox": true})
	testbed.InTurns(b, 1, benchRun(b, shared.Request{Config: config, BaseDir: dir}),
		bareRun(b, "sh", "-c", `cd "$0"; `+line, dir))
}

// Here "bare" is the same download in a sandbox with the machine's network. make bench runs it in both kinds of
// sandbox.
func BenchmarkDownloadOf1GiBFromAListedHost(b *testing.B) {
	port := serveLoopback(b, func(conn net.Conn) {
		_, _ = bufio.NewReader(conn).ReadString('\n')
		for block, sent := make([]byte, 1<<20), 0; sent < 1<<30; sent += len(block) {
			_, _ = conn.Write(block)
		}
	})
	download := func(network string) func() {
		config, _ := json.Marshal(map[string]any{
			"commandLine":     "curl -sS -o /dev/null gopher://localhost:" + port,
			"sandbox.network": network,
			"inheritEnv":      false,
		})
		return benchRun(b, shared.Request{Config: config, BaseDir: b.TempDir()})
	}
	testbed.InTurns(b, 1, download("localhost:"+port), download("all"))
	reportSupervisorPeak(b)
}

func reportSupervisorPeak(b *testing.B) {
	var peak float64
	for _, p := range testbed.Descendants(os.Getpid()) {
		if strings.HasSuffix(p.Command, "(supervisor)") {
			peak = max(peak, testbed.PeakMiB(p.PID))
		}
	}
	b.ReportMetric(peak, "supervisor-peak-MiB")
}

func BenchmarkLogsWith20Secrets(b *testing.B) {
	const line = "yes '2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms' | head -c 67108864"
	env := map[string]string{}
	for i := range 20 {
		env[fmt.Sprintf("SERVICE%d_TOKEN", i)] = fmt.Sprintf("%c%c-made-up/%016x", 'a'+i, 'A'+i,
			uint64(i+1)*0x9E3779B97F4A7C15)
	}
	config, _ := json.Marshal(map[string]any{"command": line, "shell": true, "env": env})
	testbed.InTurns(b, 1, benchRun(b, shared.Request{Config: config}), bareRun(b, "sh", "-c", line))
}

// Here "bare" is the same run with one secret.
func BenchmarkLogsWithManyOrLargeSecrets(b *testing.B) {
	random := rand.NewChaCha8([32]byte{})
	secret := func(size int) string {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return base64.StdEncoding.EncodeToString(data)
	}
	var many []string
	key := "-----BEGIN MADE-UP KEY-----\n"
	for i := range 1000 {
		many = append(many, []string{"", "orders-"}[i%2]+secret(6+i%30))
		if len(key) < 30_000 {
			key += secret(48) + "\n"
		}
	}
	config := []byte(
		`{"shell":true,"command":"yes '2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms' | head -c 16777216"}`,
	)
	for name, secrets := range map[string][]string{"1000": many, "30KB-key": {key}, "30KB-line": {secret(22_500)}} {
		b.Run(name, func(b *testing.B) {
			testbed.InTurns(b, 1, benchRun(b, shared.Request{Config: config, Secrets: secrets}),
				benchRun(b, shared.Request{Config: config, Secrets: []string{secret(24)}}))
		})
	}
}

func BenchmarkSecretIn30MiBOfContext(b *testing.B) {
	const secret, size = "made-up-run-token", 30 << 20
	const comment = `{"id":1,"body":"Please load the orders.\n"},`
	for name, context := range map[string]string{
		"many-values": `{"comments":[` + strings.Repeat(comment, size/len(comment)) + `"` + secret + `"]}`,
		"one-value":   `{"thread":"` + strings.Repeat(`Load the orders\n`, size/17) + secret + `"}`,
	} {
		b.Run(name, func(b *testing.B) {
			run := benchRun(b,
				shared.Request{Config: []byte(`{"command":"/bin/true"}`), Context: []byte(context), AuthToken: secret})
			for b.Loop() {
				run()
			}
			b.ReportMetric(testbed.PeakMiB(pluginPIDs()[0]), "plugin-peak-MiB")
		})
	}
}

func BenchmarkColdRunWithTenVersions(b *testing.B) {
	dir, cli := testbed.Dir(b), testbed.Host(b)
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
	b.ReportMetric(testbed.MedianMS(times), "cli-ms")
}
