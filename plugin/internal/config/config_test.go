package config

import (
	"encoding/json"
	"strings"
	"testing"
)

// What a config means is tested on real runs, in package plugin.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"command":"a","args":"b 'c d'","extraArgs":[1,true],"shell":true,"cwd":"~/x","stdin":"s","timeoutSec":"1.5","graceSec":1e99}`,
		`{"env":{"A":1,"B":{"type":"plain","value":"x"},"C":{"type":"secret_ref"}},"inheritEnv":["A*"],"captureBytes":5}`,
		`{"sandbox":{"read":["a"],"network":[443]},"sandbox.write":"a\nb","limits":{"cpuSec":1},"user":0,"comand":1}`,
		`[`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		c, findings := Parse(document)
		if len(findings.Faults) > 0 {
			return
		}
		if strings.TrimSpace(string(document)) != "" && !json.Valid(document) {
			t.Fatal("invalid JSON was accepted")
		}
		if min(c.Timeout, c.Grace, c.IdleTimeout, c.Timeout+c.Grace) < 0 || c.CaptureBytes < 0 ||
			c.CaptureBytes > maxCaptureBytes {
			t.Fatalf("a value is out of range: %+v", c)
		}
		passed := c.Command + c.Cwd + strings.Join(c.Args, "") + strings.Join(c.ExtraArgs, "")
		for name, value := range c.Env {
			passed += name + value
		}
		if strings.Contains(passed, "\x00") {
			t.Fatalf("NUL would reach the system: %+v", c)
		}
	})
}
