package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// readConfig takes the config from the file in args, or from the command line after "--".
func readConfig(cmd *cobra.Command, args []string, req *shared.Request) (adapterType string, err error) {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash == 0 && len(args) > 0:
		if slices.ContainsFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }) {
			return "", errors.New("an argument is not UTF-8 text, and a config cannot carry it")
		}
		req.Config, err = json.Marshal(map[string]any{"command": args[0], "args": args[1:]})
		return "", err
	case len(args) != 1:
		return "", fmt.Errorf("give one config file, or a command after --; see %s --help", cmd.CommandPath())
	}
	path := args[0]
	if path == "-" {
		path = stdinName
	}
	document, _, err := readObject(path)
	if err != nil && path != stdinName && looksLikeProgram(path) {
		if !errors.Is(err, os.ErrNotExist) {
			err = fmt.Errorf("%s is no config", path)
			if filepath.Base(path) == path {
				path = "./" + path
			}
		}
		return "", fmt.Errorf("%w; to name a command, write: %s -- %s", err, cmd.CommandPath(), path)
	}
	if err != nil {
		return "", err
	}
	// A pipe has no folder of its own.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, "/dev/") {
		req.BaseDir, req.Protected.ReadOnly = filepath.Dir(path), absolute(path)
	}
	req.Config, adapterType, err = unwrap(document)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return adapterType, nil
}

// unwrap takes a bare config, or one as Paperclip has it. Its keys may be spelt in any way, as a config's own may.
func unwrap(document json.RawMessage) (config json.RawMessage, adapterType string, err error) {
	named, inner := agentconfig.Get(document, "adapterType"), agentconfig.Get(document, "adapterConfig")
	if named.Type != gjson.String && named.Type != gjson.Null {
		return nil, "", errors.New(`adapterType must be a string such as "process"`)
	}
	adapterType = strings.ToLower(strings.TrimSpace(named.Str))
	if !inner.Exists() {
		config = document
		// Another adapter may have a key of that name.
		if adapterType == "" || strings.HasPrefix(adapterType, shared.TypeProcess) {
			config = withoutMember(withoutMember(document, "name"), "adapterType")
		}
		return config, adapterType, checkUnredacted(config)
	}
	// An exported agent has other members, but these are config keys put one level too high.
	for _, key := range []string{"command", "commandLine", "args", "cwd", "env", "timeoutSec", "graceSec", "sandbox", "limits", "user", "target"} {
		if agentconfig.Get(document, key).Exists() {
			return nil, "", fmt.Errorf("%s stands beside adapterConfig, where it would do nothing; move it inside", key)
		}
	}
	return []byte(inner.Raw), adapterType, checkUnredacted([]byte(inner.Raw))
}

// checkUnredacted refuses a config that was copied from Paperclip's API, which hides plain values.
func checkUnredacted(config []byte) error {
	const redacted = "***REDACTED***"
	for key, value := range gjson.ParseBytes(config).ForEach {
		if !strings.Contains(value.Raw, redacted) {
			continue
		}
		name := key.Str
		for member, inner := range value.Map() {
			if strings.Contains(inner.Raw, redacted) {
				name = key.Str + "." + member
			}
		}
		return fmt.Errorf("%.100q has %s, which Paperclip shows in place of the real value; put that there, or a secret_ref",
			name, redacted)
	}
	return nil
}

// looksLikeProgram tells a script or a binary from a config with a slip in it.
func looksLikeProgram(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return errors.Is(err, os.ErrNotExist) && filepath.Ext(path) == ""
	}
	if !info.Mode().IsRegular() || strings.HasPrefix(strings.ToLower(filepath.Ext(path)), ".json") {
		return false
	}
	text, _ := readText(path)
	return !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) &&
		(info.Mode()&0o111 != 0 || bytes.HasPrefix(text, []byte("#!")) ||
			slices.Contains([]string{".sh", ".py", ".js", ".mjs", ".rb", ".pl", ".ps1", ".bat", ".cmd", ".exe"}, filepath.Ext(path)))
}

// configFlags change the config that was given.
type configFlags struct {
	sandbox         bool
	timeout, target string
}

func (f *configFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.sandbox, "sandbox", false, "run in the sandbox, with what the config grants")
	cmd.Flags().StringVar(&f.target, "target", "", "run on the target of this `name`; local is this machine")
	cmd.Flags().StringVar(&f.timeout, "timeout", "", "stop the run after this `time`, such as 90 (seconds) or 5m")
}

func (f *configFlags) apply(config json.RawMessage) (json.RawMessage, error) {
	if f.sandbox && !agentconfig.Get(config, "sandbox").IsObject() {
		config = withMember(config, "sandbox", "true")
	}
	if f.target != "" {
		name, _ := json.Marshal(f.target)
		config = withMember(config, "target", string(name))
	}
	if f.timeout == "" {
		return config, nil
	}
	timeout, err := time.ParseDuration(f.timeout)
	if strings.Trim(f.timeout, "0123456789.") == "" {
		timeout, err = time.ParseDuration(f.timeout + "s")
	}
	if err != nil || timeout < 0 {
		return nil, fmt.Errorf("--timeout is %q, but must be a number of seconds, or a time such as 5m", f.timeout)
	}
	return withMember(config, "timeoutSec", strconv.FormatFloat(timeout.Seconds(), 'f', -1, 64)), nil
}

// withMember leaves the other members as they were typed, and anything but an object for the adapter to refuse.
func withMember(document json.RawMessage, key, value string) json.RawMessage {
	return replaceMember(document, key, strconv.Quote(key)+":"+value)
}

func withoutMember(document json.RawMessage, key string) json.RawMessage {
	if !agentconfig.Get(document, key).Exists() {
		return document
	}
	return replaceMember(document, key)
}

func replaceMember(document json.RawMessage, key string, members ...string) json.RawMessage {
	object := gjson.ParseBytes(document)
	if !object.IsObject() {
		return document
	}
	for name, member := range object.ForEach {
		if agentconfig.Fold(name.Str) != agentconfig.Fold(key) {
			members = append(members, name.Raw+":"+member.Raw)
		}
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}
