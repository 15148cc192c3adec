package resolve

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Cwd is the working directory.
type Cwd struct {
	// Path is as configured. Real has its links resolved, when a sandbox or the policy depends on where it leads.
	Path, Real string
	Exists     bool
}

func (c Cwd) missing() []string {
	if c.Exists {
		return nil
	}
	return []string{c.Real}
}

func resolveCwd(cfg config.Config, pol config.Policy, baseDir, home string) (Cwd, *fault.Fault) {
	base, err := filepath.Abs(baseDir)
	path := paths.Anchors{Home: home, Base: base}.Absolute(cfg.Cwd)
	cwd := Cwd{Path: path, Real: path}
	if err != nil && !filepath.IsAbs(path) {
		return cwd, fault.New(shared.CodeCwdInvalid, "The base directory is gone: %v.", err).Remedy("Set an absolute cwd.")
	}
	var problem *fault.Fault
	if cwd.Exists, problem = checkDirectory(path); problem != nil || !pol.ListsDirectories() && cfg.Sandbox == nil {
		return cwd, problem
	}
	if cwd.Real, err = paths.Real(path); err != nil {
		return cwd, fault.New(shared.CodeCwdInvalid, "Working directory %s cannot be resolved: %v.", path, fault.Cause(err))
	}
	return cwd, pol.CheckCwd(cwd.Real)
}

const (
	instructionsName = "connection-instructions.json"
	tempName         = "tmp"
)

// resolveDir decides what the run's private directory holds.
func resolveDir(in Input, cfg config.Config, user *process.User, docs documents, task task) spec.Dir {
	dir := spec.Dir{Path: paths.NewRunDir(), Owner: user, Dirs: []string{spec.OutputName}}
	// Paperclip removes a run's scratch folder when it restarts.
	if cfg.Sandbox != nil || user != nil || cfg.SurviveRestart {
		dir.Dirs = append(dir.Dirs, tempName)
	}
	context := docs.members
	dir.Files = []spec.File{contextFile(in, docs, task.params)}
	if text := context.instructions(); text != "" {
		digest := cmp.Or(context["connectionInstructions"].Get("digest").Str, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
		data, _ := json.Marshal(map[string]string{"text": text, "digest": digest})
		dir.Files = append(dir.Files, spec.NewFile(instructionsName, data))
	}
	if task.markdown != "" {
		dir.Files = append(dir.Files, spec.NewFile(taskName, []byte(task.markdown)))
	}
	if stdin := stdinText(cfg, task); stdin != "" {
		dir.Files = append(dir.Files, spec.NewFile(spec.StdinName, []byte(stdin)))
	}
	return dir
}

func stdinText(cfg config.Config, task task) string {
	switch {
	case !cfg.TaskOnStdin || task.markdown == "":
		return cfg.Stdin
	case cfg.Stdin == "" || strings.HasSuffix(cfg.Stdin, "\n"):
		return cfg.Stdin + task.markdown
	default:
		return cfg.Stdin + "\n" + task.markdown
	}
}

func contextFile(in Input, docs documents, params []byte) spec.File {
	head, _ := json.Marshal(struct {
		RunID string       `json:"runId"`
		Agent shared.Agent `json:"agent"`
	}{in.RunID, in.Agent})
	context, session := in.Masker.JSON(docs.context), in.Masker.Declared().JSON(docs.session)
	// Splicing spares a large context a second parse.
	start, end := slices.Concat(head[:len(head)-1], []byte(`,"context":`)),
		slices.Concat([]byte(`,"session":`), orElse(session, "null"))
	if params != nil {
		end = slices.Concat(end, []byte(`,"params":`), params)
	}
	return spec.NewFile(spec.ContextName, start, orElse(context, "{}"), append(end, "}\n"...))
}

func orElse(document []byte, absent string) []byte {
	if len(document) == 0 {
		return []byte(absent)
	}
	return document
}

// tempDir is the run's own temporary directory, or empty if it uses the host's.
func tempDir(dir spec.Dir) string {
	if !slices.Contains(dir.Dirs, tempName) {
		return ""
	}
	return filepath.Join(dir.Path, tempName)
}
