//go:build linux

package host_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestResultHasTypedFiguresFromAnyRelease(t *testing.T) {
	k := newKit(t, host.Options{})
	for _, plugin := range []string{testbed.Last.Plugin(t), testbed.Plugin(t, "1.0.0")} {
		installed, err := k.Install(t.Context(), plugin)
		k.must(err)
		k.untilServing(installed.Version)
		r := k.run(
			`{"command":"python3","args":["-c","import time\nb = b'x' * (50 << 20)\nwhile time.process_time() < 0.2: pass"]}`)
		if r.AdapterVersion != installed.Version || r.CPU < 200*time.Millisecond || r.Duration < 200*time.Millisecond ||
			r.PeakMemoryBytes < 50<<20 {
			t.Errorf("%s gave %q, a duration of %v, %v of CPU and %d bytes", installed.Version, r.AdapterVersion, r.Duration,
				r.CPU, r.PeakMemoryBytes)
		}

		t.Setenv("OF_THE_HOST", "inherited")
		req := k.shell("echo ${OF_THE_HOST-none} ${HOME-none}")
		req.HostEnv = shared.NoEnv()
		if r := k.execute(t.Context(), req, nil); r.Summary != "none none" {
			t.Errorf("with NoEnv, %s gave %+v", installed.Version, r)
		}
	}
}

func TestCancelNamesItsCauseAndKillEndsTheContext(t *testing.T) {
	k := withOddPlugin(t, host.Options{})
	ctx, cancel := context.WithCancelCause(t.Context())
	req := shared.Request{Config: []byte(`"wait"`)}
	k.want(k.execute(ctx, req, func(string) { cancel(errors.New("the night is over")) }), shared.CodeCancelled,
		"Cancelled: the night is over.")
	kill := make(chan struct{})
	req.Kill = kill
	k.want(k.execute(t.Context(), req, func(string) { close(kill) }), shared.CodeCancelled, "Cancelled.")
}

func TestAdapterLogsAfterTheHandshake(t *testing.T) {
	log, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	k := withOddPlugin(t, host.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: log})})
	k.want(k.run(`"log"`), "")
	testbed.Until(t, "the line to be logged", func() bool {
		text, _ := os.ReadFile(log.Name())
		return regexp.MustCompile(`\[WARN\].*after the handshake`).Match(text)
	})
}

func TestFailedStartNamesTheRealCause(t *testing.T) {
	wantCause := func(k *kit, mentions ...string) {
		result := k.run(`{"command":"true"}`)
		k.want(result, shared.CodeSpawnFailed, mentions...)
		if strings.Contains(result.ErrorMessage, "adapter-host install") {
			t.Errorf("the advice is wrong: %s", result.ErrorMessage)
		}
	}
	t.Run("temporary directory", func(t *testing.T) {
		k := withPlugin(t, host.Options{})
		temp := os.TempDir()
		t.Setenv("TMPDIR", temp+"/missing")
		wantCause(k, temp+"/missing", "no such file", "set TMPDIR")
		t.Setenv("TMPDIR", "/sys")
		wantCause(k, "directory /sys", "set TMPDIR")
		t.Setenv("TMPDIR", temp)
		testbed.Until(t, "a run to work", func() bool { return k.run(`{"command":"true"}`).ErrorCode == "" })
	})
	t.Run("slow handshake", func(t *testing.T) {
		k := newKit(t, host.Options{StartTimeout: 50 * time.Millisecond})
		k.write("paperclip-adapter-slow", []byte("#!/bin/sh\nexec sleep 999\n"))
		wantCause(k, "handshake within 50ms", "ADAPTER_HOST_START_TIMEOUT")
	})
}

func TestAnyAdapterIsMasked(t *testing.T) {
	k := withOddPlugin(t, host.Options{})
	var stdout string
	result := k.execute(t.Context(), shared.Request{Config: []byte(`"leak"`), AuthToken: "made-up-token"},
		func(out string) { stdout += out })
	if stdout != "***" || result.Summary != "***" {
		t.Errorf("the stdout is %q, and the summary %q", stdout, result.Summary)
	}
}
