//go:build linux

package host_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestTheManualsCommands(t *testing.T) { followManual(t, "..") }

func followManual(t *testing.T, tree string) {
	path := testbed.Binaries(t, "1.0.0") + ":" + os.Getenv("PATH")
	for page, dir := range map[string]string{"tutorial": testbed.Dir(t), "recipes": tree} {
		env := append(os.Environ(), "PATH="+path, "HOME="+testbed.Dir(t), "PAPERCLIP_HOME="+testbed.Dir(t))
		testbed.FollowPage(t, tree+"/docs/"+page+".md", &exec.Cmd{Dir: dir, Env: env}, "sh")
	}
}

func TestTheTutorialAsInDockerAndOnUbuntu(t *testing.T) {
	binaries := testbed.Binaries(t, "1.0.0")
	for _, habitat := range []string{"docker", "ubuntu"} {
		dir := testbed.Dir(t)
		launcher := fmt.Sprintf("#!/bin/sh\nexec %s %s %s/adapter-host \"$@\"", testbed.Habitat(t), habitat, binaries)
		if err := os.WriteFile(dir+"/adapter-host", []byte(launcher), 0o755); err != nil {
			t.Fatal(err)
		}
		cmd := &exec.Cmd{Dir: testbed.Dir(t)}
		home := testbed.Dir(t)
		cmd.Env = []string{"PATH=" + dir + ":/usr/bin:/bin", "PAPERCLIP_HOME=" + home}
		if os.Geteuid() == 0 {
			const nobody = 65534
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			if err := errors.Join(os.Chown(cmd.Dir, nobody, nobody), os.Chown(home, nobody, nobody)); err != nil {
				t.Fatal(err)
			}
		}
		testbed.FollowPage(t, "../docs/tutorial.md", cmd, "sh")
	}
}

var (
	markdownLink = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	notInAnchor  = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func TestTheManualsLinks(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md", "../examples/README.md") {
		text, _ := os.ReadFile(page)
		for _, link := range markdownLink.FindAllStringSubmatch(string(text), -1) {
			file := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			_, err := os.Stat(file)
			target, _ := os.ReadFile(file)
			isFound := err == nil && link[2] == ""
			for line := range strings.Lines(string(target)) {
				anchor := strings.TrimSpace(notInAnchor.ReplaceAllString(strings.ToLower(line), ""))
				isFound = isFound || line[0] == '#' && strings.ReplaceAll(anchor, " ", "-") == link[2]
			}
			if !isFound {
				t.Errorf("%s has a link that leads nowhere: %s", page, link[0])
			}
		}
	}
}
