package agent

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tidwall/gjson"
)

// This file reads the CLIs' own records of a session, for what their output leaves out.

// eachRecord visits the JSON lines that this run has added to the files that match a pattern. The command can write
// those, so nothing outside dir is read, and only the end of a file. It reports whether there was a file.
func (r *Reader) eachRecord(end End, dir, pattern string, visit func(record gjson.Result)) (found bool) {
	const searchedBytes, maxFiles = 16 << 20, 4
	if end.Locate != nil {
		dir = end.Locate(dir)
	}
	if r.Session == "" {
		return false
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	names, _ := fs.Glob(root.FS(), pattern)
	for _, name := range names[max(len(names)-maxFiles, 0):] {
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		size, _ := file.Seek(0, io.SeekEnd)
		// A pipe has nothing at an offset.
		text, _ := io.ReadAll(io.NewSectionReader(file, max(size-searchedBytes, 0), searchedBytes))
		_, found = file.Close(), true
		for line := range bytes.Lines(text) {
			if record := gjson.ParseBytes(line); record.Get("timestamp").Time().After(r.started) {
				visit(record)
			}
		}
	}
	return found
}

func (r *Reader) eachCodexRecord(end End, visit func(payload gjson.Result)) (found bool) {
	home := cmp.Or(end.Variable("CODEX_HOME"), filepath.Join(end.Variable("HOME"), ".codex"))
	return r.eachRecord(end, home, "sessions/*/*/*/rollout-*-"+r.Session+".jsonl",
		func(record gjson.Result) { visit(record.Get("payload")) })
}

// findSandboxFailures is for Codex, whose stream leaves out a command whose sandbox did not start.
func (r *Reader) findSandboxFailures(end End) {
	r.eachCodexRecord(end, func(payload gjson.Result) {
		if strings.HasSuffix(payload.Get("type").Str, "_call_output") && strings.Contains(payload.Raw, "bwrap: ") {
			r.Tools.refuse("its shell", nestedSandboxRemedy)
		}
	})
}

// billCodexSession bills the requests of a turn that did not complete, and reports whether it could.
func (r *Reader) billCodexSession(end End) (isKnown bool) {
	var total gjson.Result
	isKnown = r.eachCodexRecord(end, func(payload gjson.Result) {
		if usage := payload.Get("info.total_token_usage"); usage.IsObject() {
			total = usage
		}
	})
	if total.Exists() {
		r.billCodex(total)
	}
	return isKnown || r.Failure.Message != "" // A request that was refused costs nothing.
}

// billGeminiSession is billCodexSession for Gemini CLI. That writes a message again each time it changes.
func (r *Reader) billGeminiSession(end End) (isKnown bool) {
	home := filepath.Join(cmp.Or(end.Variable("GEMINI_CLI_HOME"), end.Variable("HOME")), ".gemini")
	return r.eachRecord(end, home, "tmp/*/chats/session-*-"+cut(r.Session, 8)+".jsonl", func(message gjson.Result) {
		tokens := message.Get("tokens")
		cached := count(tokens, "cached")
		one := Tally{
			Input:  max(count(tokens, "input", "tool")-cached, 0),
			Cached: cached,
			Output: count(tokens, "output", "thoughts"),
		}
		if r.isNew(message.Get("id").Str, one) {
			r.Bill.add(one, false)
		}
	})
}
