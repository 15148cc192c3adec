//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

const npmName = "paperclip-process-adapter"

// startRegistry starts a Verdaccio on loopback that asks no other registry, and returns the variables that make npm use
// it.
func startRegistry(t *testing.T) (address string, env []string) {
	dir := testbed.Dir(t)
	address = fmt.Sprint("127.0.0.1:", freePort(t))
	const config = `{storage: storage, max_body_size: 200mb, web: {enable: false}, packages: {"**": {access: $all, publish: $all}}}`
	if err := errors.Join(os.WriteFile(dir+"/config.yaml", []byte(config), 0o644),
		os.WriteFile(dir+"/npmrc", []byte("//"+address+"/:_authToken=made-up\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Getenv("VERDACCIO")+"/node_modules/.bin/verdaccio", "--config",
		dir+"/config.yaml", "--listen", address)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	testbed.Until(t, "the registry", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address, []string{
		"npm_config_registry=http://" + address,
		"NPM_CONFIG_REGISTRY=http://" + address,
		"npm_config_userconfig=" + dir + "/npmrc",
		"npm_config_offline=false",
		"npm_config_audit=false",
		"npm_config_update_notifier=false",
		"no_proxy=127.0.0.1",
	}
}

func (s server) succeeds(cmd *exec.Cmd, env ...string) string {
	s.Helper()
	cmd.Env = append(cmd.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if s.Logf("%q\n%s", cmd.Args, output); err != nil {
		s.Fatal(err)
	}
	return string(output)
}

func TestInstallWithNPM(t *testing.T) {
	testbed.Slow(t)
	registry, env := startRegistry(t)
	s := ownServer(t, "authenticated", func(s server) { s.env = append(s.env, env...) })
	tarballs, other := testbed.Dir(t), testbed.Dir(t)
	publish := func(version string) {
		// One package is for another platform, and must be left out.
		s.succeeds(exec.Command("env",
			slices.Concat(env, []string{"make", "-C", "../../..", "publish", "VERSION=" + version, "REGISTRY=" + registry,
				"NPM_DIR=" + tarballs + "/" + version, "TARGETS=linux/" + runtime.GOARCH + " windows/amd64"})...))
	}
	npx := func(version string, args ...string) string {
		return s.succeeds(s.command("npx", append([]string{"--yes", npmName + "@" + version}, args...)...), env...)
	}
	agent := s.hire(shell("echo Loaded.", object{"sandbox": true}))
	serves := func(version string) {
		s.Helper()
		testbed.Until(s, version+" to serve",
			func() bool { return s.ended(s.wake(agent)).Get("resultJson.adapterVersion").Str == version })
	}
	publish("1.0.0")
	if _, err := s.command("sh", "-c", "command -v go").Output(); err == nil && os.Geteuid() == 0 {
		t.Fatal("the server's user has Go")
	}

	t.Log("Paperclip's own route")
	s.api("POST /adapters/install", object{"packageName": npmName})
	s.reaches(s.assign(agent, "Load"), "done")
	serves("1.0.0")
	packages, _ := filepath.Glob(s.path("adapter-plugins/node_modules/" + npmName + "*"))
	if len(packages) != 2 {
		t.Errorf("npm has installed %v", packages)
	}
	s.write(other+"/package.json", `{"name": "other-adapter", "version": "1.0.0", "type": "module", "main": "index.js"}`)
	s.write(other+"/index.js",
		`export const createServerAdapter = () => ({ type: "other", execute() {}, testEnvironment() {} });`)
	s.succeeds(exec.Command("env", append(slices.Clone(env), "npm", "publish", other)...))
	s.api("POST /adapters/install", object{"packageName": "other-adapter"})
	s.stop(syscall.SIGTERM)
	s.start("authenticated")
	serves("1.0.0")
	s.mentions(npx("1.0.0", "paperclip", "status"), "process  process  1.0.0", "in use")
	writer := s.run(shell("touch package.json || touch node_modules/new || mv node_modules gone",
		object{"sandbox.write": s.path("adapter-plugins"), "cwd": s.path("adapter-plugins")}))
	s.want(writer, members{"errorCode": "sandbox_unavailable"})
	s.want(s.run(shell(`cd "$1"; touch package.json || touch node_modules/new || mv node_modules gone`, object{
		"sandbox.write": s.path("adapter-plugins"),
		"args":          s.path("adapter-plugins"),
	})), members{"errorCode": "exit_nonzero"})
	publish("1.1.0")
	s.api("POST /adapters/process/reinstall", nil)
	serves("1.1.0")
	s.api("POST /adapters/install", object{"packageName": npmName, "version": "1.0.0"})
	serves("1.0.0")
	npx("1.0.0", "paperclip", "uninstall", "--force")
	if left, _ := filepath.Glob(s.path("adapter-plugins/node_modules/" + npmName + "*")); left != nil {
		t.Errorf("these are left: %v", left)
	}

	t.Log("npx, after an installation by root")
	s.must(os.RemoveAll(s.path("external-adapters")))
	byRoot := s.command(testbed.Binaries(t, "0.9.0")+"/adapter-host", "paperclip", "install")
	byRoot.SysProcAttr = nil
	s.succeeds(byRoot)
	serves("0.9.0")
	npx("1.1.0", "paperclip", "install")
	serves("1.1.0")
	s.mentions(npx("1.0.0", "paperclip", "install"), "Removed the higher version 1.1.0")
	serves("1.0.0")

	t.Log("the tarballs, with no registry, and with the key that Paperclip's own command has stored")
	s.write(s.path("auth.json"),
		encoded(object{"credentials": object{strings.Replace(s.url, "127.0.0.1", "localhost", 1): object{"token": s.key}}}))
	page := s.command("sh")
	page.Dir = tarballs + "/1.1.0"
	page.Env = append(page.Env, "PAPERCLIP_API_KEY=", "npm_config_prefix="+s.home,
		"npm_config_cache="+s.path("empty-cache"), "PATH="+serverPath(s.home), "npm_config_registry=http://127.0.0.1:9",
		"NPM_CONFIG_REGISTRY=http://127.0.0.1:9")
	testbed.FollowPage(t, "../../../docs/install.md", page, "sh npm")
	serves("1.1.0")
	npx("1.1.0", "paperclip", "uninstall", "--force")
	serves("")

	elsewhere := s.write(s.path("elsewhere.cjs"), `Object.defineProperty(process, "arch", { value: "riscv64" });`)
	output, _ := s.command("node", "--require", elsewhere, s.path("bin/adapter-host"), "--version").CombinedOutput()
	s.mentions(string(output), "has no programs for linux-riscv64")
}
