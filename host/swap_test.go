//go:build linux

package host_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func speaking(t *testing.T, pkg, protocols string) string {
	if protocols == "1" { // This spares two builds.
		return testbed.Build(t, pkg, "main.version=1.0.0")
	}
	return testbed.Build(t, pkg, "main.version=2.0.0", testbed.Module+"/shared/transport.protocols="+protocols)
}

func TestHighestReleaseWinsUnlessPinned(t *testing.T) {
	k := newKit(t, host.Options{FallbackDir: filepath.Dir(testbed.Plugin(t, "1.10.0"))})
	k.wantServing("1.10.0")
	k.install("1.0.0")
	k.untilServing("1.0.0")
	k.install("1.9.0")
	newest := k.install("1.10.0")
	k.untilServing("1.10.0")
	k.must(k.Use(t.Context(), "process", "v1.0.0"))
	k.untilServing("1.0.0")
	k.must(k.Use(t.Context(), "process", "latest"))
	k.untilServing("1.10.0")
	k.must(os.Remove(newest))
	k.untilServing("1.9.0")
}

func TestPlainCopyReplacesARunningPlugin(t *testing.T) {
	k := newKit(t, host.Options{})
	k.want(k.run(`{}`), shared.CodeSpawnFailed, k.dir, "adapter-host install")
	path := filepath.Join(k.dir, "paperclip-adapter-process")
	testbed.Copy(t, testbed.Plugin(t, "1.9.0"), path)
	k.must(syscall.Mkfifo(k.work+"/resume", 0o600))
	var old []int
	inFlight := k.execute(t.Context(), k.shell("echo up; cat resume"), func(string) {
		old = pluginPIDs()
		testbed.Copy(t, testbed.Plugin(t, "1.0.0"), path)
		k.untilServing("1.0.0")
		k.must(os.WriteFile(k.work+"/resume", nil, 0))
	})
	k.want(inFlight, "")
	if versionOf(inFlight) != "1.9.0" {
		t.Errorf("the run in flight ended on %s", versionOf(inFlight))
	}
	testbed.Until(t, "the old plugin to exit", func() bool { return !testbed.AnyAlive(old...) })
}

func TestSwapUnderLoad(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.install("1.9.0")
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	var started atomic.Int64
	for range 16 {
		callers.Go(func() {
			for ctx.Err() == nil {
				k.want(k.execute(t.Context(), k.shell(fmt.Sprint("echo ", started.Add(1), " >> ran")), nil), "")
			}
		})
	}
	for range 5 {
		for _, version := range []string{"1.0.0", "1.9.0"} {
			k.must(k.Use(t.Context(), "process", version))
			k.untilServing(version)
		}
	}
	stop()
	callers.Wait()
	log, err := os.ReadFile(k.work + "/ran")
	k.must(err)
	ran, distinct := strings.Fields(string(log)), map[string]bool{}
	for _, id := range ran {
		distinct[id] = true
	}
	t.Log(len(ran), "runs")
	if len(ran) != int(started.Load()) || len(distinct) != len(ran) {
		t.Errorf("%d runs were asked for, %d ran, and %d of those were distinct", started.Load(), len(ran), len(distinct))
	}
	testbed.Until(t, "one plugin to be left", func() bool { return len(pluginPIDs()) == 1 })
}

func TestBadFilesNeverDisplaceAWorkingVersion(t *testing.T) {
	k := withPlugin(t, host.Options{})
	newer, err := os.ReadFile(testbed.Plugin(t, "1.10.0"))
	k.must(err)
	tampered := k.install("1.9.0")
	k.write(filepath.Base(tampered), newer)
	writable, unmarked := k.write("paperclip-adapter-writable", newer), k.write("paperclip-adapter-unmarked", newer)
	k.must(os.Chmod(writable, 0o777))
	k.must(os.Chmod(unmarked, 0o644))
	incompatible := filepath.Join(k.dir, "paperclip-adapter-incompatible")
	testbed.Copy(t, speaking(t, testbed.PluginPackage, "2"), incompatible)
	reasons := map[string]string{
		tampered:                                "SHA-256",
		writable:                                "other users can write",
		unmarked:                                "chmod +x",
		incompatible:                            "upgrade the host",
		k.write("paperclip-adapter-empty", nil): "incomplete",
		k.write("paperclip-adapter-truncated", newer[:len(newer)/8]):           "incomplete",
		k.write("paperclip-adapter-foreign", []byte("#!/bin/sh\nyes\n")):       "not an adapter plugin",
		k.write("paperclip-adapter-hanging", []byte("#!/bin/sh\nsleep 999\n")): "handshake within",
	}
	k.wantServing("1.0.0")
	for path, reason := range reasons {
		k.mentions(k.skipped(path), reason)
		k.wantServing("1.0.0")
	}
	for _, path := range []string{incompatible, k.dir + "/paperclip-adapter-foreign"} {
		if _, err := k.Install(t.Context(), path); err == nil {
			t.Errorf("%s was installed", path)
		}
	}
	if staged, _ := filepath.Glob(k.dir + "/.staged*"); len(staged) > 0 {
		t.Errorf("a refused install left %v", staged)
	}
}

func TestSpoilingTheActiveFileDoesNotDisplaceIt(t *testing.T) {
	k := withPlugin(t, host.Options{})
	active := k.install("1.9.0")
	k.wantServing("1.9.0")
	k.must(os.Truncate(active, 1000))
	k.mentions(k.skipped(active), "SHA-256")
	k.wantServing("1.9.0")
	k.install("1.10.0")
	k.untilServing("1.10.0")
}

func TestPinIsNeverIgnored(t *testing.T) {
	k := withPlugin(t, host.Options{})
	pinned := k.install("1.9.0")
	if err := k.Use(t.Context(), "process", "3.0.0"); err == nil {
		t.Error("a version that is not there was pinned")
	}
	k.must(k.Use(t.Context(), "process", "1.9.0"))
	k.wantServing("1.9.0")
	k.must(os.Remove(pinned))
	k.mentions(k.skipped(k.dir+"/pins/process"), "pinned to 1.9.0")
	k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "pinned to 1.9.0", "use process latest")
	k.write("pins/process", []byte("newest"))
	k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "cannot be read")
	k.write("pins/process", []byte("\uFEFF1.0.0\r\n"))
	k.wantServing("1.0.0")
}

func TestDirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.must(os.Chmod(k.dir, 0o777))
	k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "other users can write to "+k.dir)
	if _, err := k.Install(t.Context(), testbed.Plugin(t, "1.9.0")); err == nil {
		t.Error("a plugin was installed there")
	}
	k.must(os.Chmod(k.dir, 0o755))
	k.wantServing("1.0.0")
}

func TestHandCopiedFilesAreIdentifiedOnce(t *testing.T) {
	k := newKit(t, host.Options{})
	for _, version := range []string{"1.0.0", "1.9.0"} {
		k.write("paperclip-adapter-"+version,
			fmt.Appendf(nil, "#!/bin/sh\necho %s >> %s/started\nexec %s\n", version, k.work, testbed.Plugin(t, version)))
	}
	k.skipped("")
	k.Close()
	k.must(os.Remove(k.work + "/started"))
	var err error
	k.Host, err = host.New(host.Options{Dir: k.dir})
	k.must(err)
	k.wantServing("1.9.0")
	if started, _ := os.ReadFile(k.work + "/started"); string(started) != "1.9.0\n" {
		t.Errorf("the second host started %q", started)
	}
}

func TestNegotiation(t *testing.T) {
	for _, test := range []struct{ host, plugin, want string }{
		{"1", "1", `"protocol":1`},
		{"1", "1,2", `"protocol":1`},
		{"1", "2", "the plugin speaks protocol 2 and this host speaks protocol 1; upgrade the host"},
		{"1,2", "1", `"protocol":1`},
		{"1,2", "1,2", `"protocol":2`},
		{"1,2", "2", `"protocol":2`},
		{"2", "1", "the plugin speaks protocol 1 and this host speaks protocol 2; upgrade the plugin"},
		{"2", "1,2", `"protocol":2`},
		{"3", "1,2", "the plugin speaks protocol 1, 2 and this host speaks protocol 3; upgrade the plugin"},
	} {
		cli, dir := speaking(t, testbed.HostPackage, test.host), testbed.Dir(t)
		testbed.Copy(t, speaking(t, testbed.PluginPackage, test.plugin), dir)
		listed, _ := exec.Command(cli, "--dir", dir, "list", "--json").CombinedOutput()
		ran, err := exec.Command(cli, "--dir", dir, "run", "--", "true").CombinedOutput()
		if !strings.Contains(string(listed), test.want) || (err != nil) != strings.Contains(string(ran), test.want) {
			t.Errorf("host {%s}, plugin {%s}: want %s\nlist: %s\nrun: %s", test.host, test.plugin, test.want, listed, ran)
		}
	}
}
