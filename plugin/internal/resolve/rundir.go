package resolve

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/identity"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	instructionsName = "connection-instructions.json"
	tempName         = "tmp"
)

// runContext holds the top-level members of the request's context.
type runContext map[string]gjson.Result

func (c runContext) instructions() string {
	return c["connectionInstructions"].Get("text").Str
}

// resolveDir decides what the run's private directory holds.
func resolveDir(in Input, cfg config.Config, user *identity.User) (rundir.Dir, runContext, *fault.Fault) {
	parent, _ := filepath.Abs(os.TempDir())
	dir := rundir.Dir{Path: filepath.Join(parent, "paperclip-run-"+rand.Text()[:16]), Owner: user}
	if cfg.Sandbox != nil || user != nil {
		dir.Dirs = []string{tempName}
	}
	document, badContext := jsonObject("context", in.Context)
	session, badSession := jsonObject("session", in.Session)
	// ParseBytes would copy it. Nothing changes a request during its run.
	context := runContext(gjson.Parse(unsafe.String(unsafe.SliceData(document), len(document))).Map())

	dir.Files = []rundir.File{contextFile(in, document, session)}
	if text := context.instructions(); text != "" {
		digest := cmp.Or(context["connectionInstructions"].Get("digest").Str, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
		data, _ := json.Marshal(map[string]string{"text": text, "digest": digest})
		dir.Files = append(dir.Files, rundir.NewFile(instructionsName, data))
	}
	if cfg.Stdin != "" {
		dir.Files = append(dir.Files, rundir.NewFile(rundir.StdinName, []byte(cfg.Stdin)))
	}
	return dir, context, cmp.Or(badContext, badSession)
}

// jsonObject returns the document if it is an object, or nil.
func jsonObject(name string, document []byte) ([]byte, *fault.Fault) {
	document = bytes.TrimSpace(document)
	if len(document) == 0 || string(document) == "null" {
		return nil, nil
	}
	// gjson validates several times faster, but only encoding/json bounds its recursion.
	valid := gjson.ValidBytes
	if len(document) > 64<<10 {
		valid = json.Valid
	}
	if document[0] != '{' || !valid(document) {
		return nil, fault.New(shared.CodeInvalidConfig, "The request's %s is not a JSON object.", name)
	}
	return document, nil
}

func contextFile(in Input, context, session []byte) rundir.File {
	head, _ := json.Marshal(struct {
		RunID string       `json:"runId"`
		Agent shared.Agent `json:"agent"`
	}{in.RunID, in.Agent})
	context, session = in.Masker.JSON(context), in.Masker.Declared().JSON(session)
	// Splicing spares a large context a second parse.
	start, end := append(head[:len(head)-1], `,"context":`...), slices.Concat([]byte(`,"session":`), orElse(session, "null"), []byte("}\n"))
	return rundir.NewFile(rundir.ContextName, start, orElse(context, "{}"), end)
}

func orElse(document []byte, absent string) []byte {
	if len(document) == 0 {
		return []byte(absent)
	}
	return document
}

// tempDir is the run's own temporary directory, or empty if it uses the host's.
func tempDir(dir rundir.Dir) string {
	if len(dir.Dirs) == 0 {
		return ""
	}
	return filepath.Join(dir.Path, tempName)
}
