package config

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

func find(t *testing.T, text string) (Target, *fault.Fault) {
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(dir+"/targets.json", []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
	return FindTarget(dir, "db")
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := Target{Name: "db", SSH: SSH{Destination: "etl@db1"}, Disconnect: 9 * time.Second}
	for _, text := range []string{
		`{"version": 1, "db": {"ssh": {"destination": "etl@db1"}, "disconnectSec": 9}}`,
		"\ufeff{\r\n\"db\": {\"SSH\": {\"Destination\": \" etl@db1 \"},\r\n\"disconnect_sec\": \"9\"}}\r\n",
		`{"broken": {"ssh": 5}, "db": {"ssh": {"destination": "etl@db1", "disconnectSec": 9}}}`,
	} {
		if got, problem := find(t, text); problem != nil || got != want {
			t.Errorf("%q gave %+v, %v", text, got, problem)
		}
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`{"other": {}}`:                      "has: other",
		`{"db": {"ssh": {"hostname": "a"}}}`: `db.ssh has the unknown key "hostname"`,
		`{"db": {"ssh": "a"}}`:               "db.ssh is",
		`{"db": {}}`:                         "either ssh or kubernetes",
		`{"db": {"kubernetes": {}}}`:         "kubernetes.image",
		`{"db": {}, "db": {}}`:               "twice",
		`{"local": {}}`:                      "this machine",
		`{"version": 2}`:                     "version is 2",
		`{"db": {"ssh": {"destination": "a"}, "disconnectSec": 0}}`:       "db.disconnectSec",
		`{"db": {"ssh": {"destination": "a"}, "dir": "here"}}`:            "db.dir",
		`{"db": {"kubernetes": {"image": "a", "podTemplate": {"x": 1}}}}`: "db.kubernetes.podTemplate",
	} {
		if _, problem := find(t, text); problem == nil || !strings.Contains(problem.Message, want) {
			t.Errorf("%s gave %v, want %q", text, problem, want)
		}
	}
}
