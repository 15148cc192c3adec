//go:build linux

package host_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

func processSuite(adapter shared.Adapter) adaptertest.Suite {
	return adaptertest.Suite{
		Adapter:  adapter,
		Succeeds: `{"command":"echo","args":"some output"}`, Output: "some output",
		Fails: `{"command":"false"}`, Blocks: `{"command":"sleep","args":"999"}`, Invalid: `{}`,
	}
}

func TestHostedAdapterConforms(t *testing.T) {
	adaptertest.Run(t, processSuite(withPlugin(t, host.Options{}).Adapter("process")))
}

func TestSecretsAreResolvedAndMasked(t *testing.T) {
	k := withPlugin(t,
		host.Options{Secrets: host.SecretResolverFunc(func(_ context.Context, ref host.SecretRef) (string, error) {
			if ref != (host.SecretRef{ID: "db", Version: "3"}) {
				return "", errors.New("the vault has none")
			}
			return `made "up" \ value`, nil
		})})
	const config = ` {"shell":true, "command":"echo \"$A\" ${#A} $N $1 \"$B\"", "args":[1.50],
		"env": {"A": {"type":"secret_ref","secretId":"db","version":3}, "N": 1.0, "B": {"version":"3","secretId":"db","type":"secret_ref"}}}`
	if result := k.run(config); result.Summary != "*** 17 1.0 1.50 ***" {
		t.Errorf("the result is %+v", result)
	}
	missing := strings.Replace(config, `"db"`, `"other"`, 1)
	k.want(k.run(missing), shared.CodeInvalidConfig, "env.A", `"other"`, "the vault has none")
	if report, err := k.Adapter("process").
		TestEnvironment(t.Context(), shared.Request{Config: []byte(missing)}); err != nil ||
		report.Status() != "fail" {
		t.Errorf("the test gave %+v, %v", report, err)
	}
}

func TestCommandSeesTheHostButNotThePlumbing(t *testing.T) {
	t.Setenv("PLUGIN_MULTIPLEX_GRPC", "true")
	k := withPlugin(t, host.Options{})
	k.serving()
	t.Setenv("SET_LATER", "yes")
	env := k.run(`{"command":"env"}`).Summary
	if !strings.Contains(env, "SET_LATER=yes") || strings.Contains(env, "PLUGIN_") || strings.Contains(env, "COOKIE") {
		t.Errorf("the environment is:\n%s", env)
	}
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("the plugin's socket can still be reached: %v", left)
	}
}

func TestLongTempDir(t *testing.T) {
	k := withPlugin(t, host.Options{})
	long := filepath.Join(k.work, strings.Repeat("long", 30))
	k.must(os.Mkdir(long, 0o700))
	t.Setenv("TMPDIR", long)
	k.wantServing("1.0.0")
}

func TestRequestLimit(t *testing.T) {
	k := withPlugin(t, host.Options{})
	req := k.shell(`wc -c < "$PAPERCLIP_CONTEXT_FILE"`)
	req.Context = []byte(`{"a":"` + strings.Repeat("x", shared.MaxRequestBytes-1<<20) + `"}`)
	k.want(k.execute(t.Context(), req, nil), "")
	req.Session = req.Context
	k.want(k.execute(t.Context(), req, nil), shared.CodeInvalidConfig, "32 MiB")
}

func TestStuckConsumerStallsNoOtherRun(t *testing.T) {
	k := withPlugin(t, host.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k.want(k.execute(ctx, k.shell("yes"), func(string) {
		if ctx.Err() == nil {
			k.want(k.execute(t.Context(), k.shell("head -c 40000000 /dev/zero"), nil), "")
			cancel()
		}
	}), shared.CodeCancelled)
}

// daemonLine prints the pids of a shell and of a detached child, which both ignore SIGTERM.
const daemonLine = `trap '' TERM; setsid sleep 999 & echo $$ $!; wait`

func TestDeathOfPluginOrSupervisor(t *testing.T) {
	k := withPlugin(t, host.Options{})
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		for depth := range 2 {
			var pids []int
			result := k.execute(t.Context(), k.shell(daemonLine), func(out string) {
				pids = testbed.PIDs(out)
				chain := testbed.Ancestors(pids[0], os.Getpid())
				pids = append(pids, chain[:depth+1]...)
				k.must(syscall.Kill(chain[depth], signal))
			})
			k.want(result, shared.CodePluginLost, "unknown")
			if testbed.AnyAlive(pids[:2]...) {
				t.Errorf("the command still runs after %q", result.ErrorMessage)
			}
			if stdout := gjson.GetBytes(result.ResultJSON, "stdout").Str; result.NotStarted || len(testbed.PIDs(stdout)) != 2 {
				t.Errorf("the result is %+v, with the stdout %q", result, stdout)
			}
			k.wantServing("1.0.0")
			testbed.Until(t, "the run's processes to end", func() bool { return !testbed.AnyAlive(pids...) })
		}
	}
}

func TestSupervisorKeepsTheSlotOfADeadPlugin(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.write("policy.json", []byte(`{"maxConcurrentRuns":1}`))
	other := k.otherHost()
	k.must(syscall.Mkfifo(k.work+"/resume", 0o600))
	req := shared.Request{
		BaseDir: k.work,
		Config: []byte(
			`{"shell":true,"graceSec":9999,"command":"trap 'cat resume; rm busy; exit' TERM; touch busy; echo $$; while :; do sleep 0.05; done"}`,
		),
	}
	k.want(k.execute(t.Context(), req, func(out string) {
		plugin := testbed.Ancestors(testbed.PIDs(out)[0], os.Getpid())[1]
		k.must(syscall.Kill(plugin, syscall.SIGKILL))
		testbed.Until(t, "the plugin to die", func() bool { return !testbed.AnyAlive(plugin) })
		resume := sync.OnceFunc(func() { k.must(os.WriteFile(k.work+"/resume", nil, 0)) })
		result, _ := other.Adapter("process").Execute(t.Context(), k.shell("test ! -e busy"), func(event shared.Event) {
			if strings.Contains(event.Warning, "maxConcurrentRuns") {
				resume()
			}
		})
		k.want(result, "")
		resume()
	}), shared.CodePluginLost, "has been stopped")
}

func TestDeathOfHost(t *testing.T) {
	k := withPlugin(t, host.Options{})
	line := `trap 'seq 100000; touch cleaned; exit' TERM; setsid sleep 999 & echo $$ $!; wait`
	cli := exec.Command(testbed.Host(t), "--dir", k.dir, "run", "--", "sh", "-c", line)
	cli.Dir = k.work
	stdout, _ := cli.StdoutPipe()
	k.must(cli.Start())
	first, _ := bufio.NewReader(stdout).ReadString('\n')
	pids := testbed.PIDs(first)
	pids = append(pids, testbed.Ancestors(pids[0], os.Getpid())...)
	k.must(cli.Process.Kill())
	_ = cli.Wait()
	testbed.Until(t, "every process to end", func() bool { return !testbed.AnyAlive(pids...) })
	_, err := os.Stat(filepath.Join(k.work, "cleaned"))
	k.must(err)
}

func TestCloseLetsRunsFinish(t *testing.T) {
	k := withPlugin(t, host.Options{DrainTimeout: time.Hour})
	k.must(syscall.Mkfifo(k.work+"/resume", 0o600))
	k.want(k.execute(t.Context(), k.shell("echo up; cat resume"), func(string) {
		go k.Close()
		testbed.Until(t, "the host to refuse calls", func() bool {
			_, err := k.Adapter("process").Describe(t.Context())
			return errors.Is(err, host.ErrClosed)
		})
		k.must(os.WriteFile(k.work+"/resume", nil, 0))
	}), "")
}

func TestCloseCannotHang(t *testing.T) {
	for name, obstruct := range map[string]func(){
		"on a stuck sink and a stubborn command": func() {},
		"on a frozen plugin":                     func() { _ = syscall.Kill(pluginPIDs()[0], syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			k := withPlugin(t, host.Options{DrainTimeout: time.Millisecond})
			var pids []int
			result := k.execute(t.Context(), k.shell(daemonLine), func(out string) {
				pids = testbed.PIDs(out)
				obstruct()
				k.Close()
			})
			if result.ErrorCode != shared.CodeCancelled {
				k.want(result, shared.CodePluginLost)
			}
			testbed.Until(t, "the run's processes to end", func() bool { return !testbed.AnyAlive(pids...) })
		})
	}
}

func TestFrozenPluginIsReplaced(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.want(
		k.execute(t.Context(), k.shell(daemonLine), func(string) { _ = syscall.Kill(pluginPIDs()[0], syscall.SIGSTOP) }),
		shared.CodePluginLost)
	k.wantServing("1.0.0")
}

func TestMisbehavingPlugin(t *testing.T) {
	k := withOddPlugin(t, host.Options{FallbackDir: testbed.Dir(t)})
	_, err := k.Adapter("process").
		Execute(t.Context(), shared.Request{Config: []byte(`"panic"`), AuthToken: "made-up-token"}, nil)
	if err == nil || !strings.Contains(err.Error(), "panicked") || strings.Contains(err.Error(), "made-up") {
		t.Errorf("a panic gave the error %v", err)
	}
	for range 3 {
		result := k.run(`"crash"`)
		k.want(result, shared.CodePluginLost, "exit status 3")
		if strings.Contains(result.ErrorMessage, "out of luck") {
			t.Errorf("the message quotes the plugin's log, which is about all runs: %s", result.ErrorMessage)
		}
	}
	holder := testbed.PIDs(k.run(`"hold the pipes"`).Summary)[0]
	k.Close()
	k.must(syscall.Kill(holder, syscall.SIGKILL))
}

func TestConfinementIsNeverServedByAPluginThatLacksIt(t *testing.T) {
	k := withPlugin(t, host.Options{})
	_, err := k.Install(t.Context(), testbed.Build(t, oddPlugin))
	k.must(err)
	k.want(k.run(`{"sandbox":false,"limits":null,"user":""}`), "")
	for _, config := range []string{`{"sandbox":{}}`, `{"sandbox.network":"none"}`, `{"limits":{"cpuSec":1}}`, `{"user":0}`, `{"s\u0061ndbox":true}`} {
		k.want(k.run(config), shared.CodeSandboxUnavailable, "9.0.0 lacks")
	}
	k.write("policy.json", []byte(`{"allowCommands":[]}`))
	k.want(k.run(`{}`), shared.CodePolicyDenied, `"policy" capability`)
	k.must(k.Use(t.Context(), "process", "1.0.0"))
	testbed.Until(t, "the policy to be applied",
		func() bool { return strings.Contains(k.run(`{"command":"true"}`).ErrorMessage, "allowCommands") })
}

func TestRunLimitSpansHosts(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.write("policy.json", []byte(`{"maxConcurrentRuns":1}`))
	other := k.otherHost()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k.execute(ctx, k.shell("echo up; sleep 999"), func(string) {
		result, err := other.Adapter("process").Execute(t.Context(), k.shell("true"), func(event shared.Event) {
			if strings.Contains(event.Warning, "maxConcurrentRuns") {
				cancel()
			}
		})
		k.want(result, "")
		if err != nil || ctx.Err() == nil {
			t.Errorf("the second host did not wait (%v)", err)
		}
		cancel()
	})
}
