package remote

import (
	"cmp"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// workplace is where a call's files go.
type workplace struct {
	// base and inputs are directories that end with the call. cwd may be base, or lie in it.
	base, inputs, cwd string
	user              *process.User
	root              *os.Root
	inputCount        int
	removing          sync.Once
}

func (w *workplace) inputPath(number int) string {
	return filepath.Join(w.inputs, strconv.Itoa(number))
}

func cannotWrite(err error) *fault.Fault {
	if err == nil {
		return nil
	}
	return fault.New(shared.CodeSpawnFailed, "The run's files cannot be written on the target: %v.", err)
}

// open makes a new base directory, and finds the working directory.
func (w *workplace) open(parent string, engine Engine, header Header) (problem *fault.Fault) {
	req := shared.Request{Config: header.Config, HostEnv: os.Environ()}
	if w.user, problem = engine.User(req, header.RemoteInput); problem != nil {
		return problem
	}
	baseParent := parent
	if w.user != nil { // It could not get through the daemon's directories.
		baseParent = ""
	}
	var err error
	if w.base, err = os.MkdirTemp(baseParent, "run-"); err == nil && w.user != nil {
		err = os.Chown(w.base, w.user.UID, w.user.GID)
	}
	if err != nil {
		return cannotWrite(err)
	}
	req.BaseDir, w.inputs = w.base, filepath.Join(parent, filepath.Base(w.base)+"-inputs")
	if w.cwd, problem = engine.Cwd(req, header.RemoteInput, w.user); header.IgnoresCwd {
		w.cwd = w.base
	}
	return problem
}

// receive takes all the files. After a problem it only reads them.
func (w *workplace) receive(from *gob.Decoder, problem *fault.Fault) (*fault.Fault, error) {
	var file *os.File
	finish := func() {
		if file != nil {
			problem, file = cmp.Or(problem, cannotWrite(file.Close())), nil
		}
	}
	for {
		var part uploadPart
		err := from.Decode(&part)
		switch {
		case err != nil || part.IsEnd:
			finish()
			return problem, err
		case problem != nil:
		case part.File != nil:
			finish()
			file, err = w.create(*part.File)
		default:
			_, err = file.Write(part.Data)
		}
		problem = cmp.Or(problem, cannotWrite(err))
	}
}

// create returns nil for a directory. It follows no link out of the working directory.
func (w *workplace) create(header file) (file *os.File, err error) {
	if header.IsInput {
		if err := os.MkdirAll(w.inputs, 0o700); err != nil {
			return nil, err
		}
		w.inputCount++
		return os.OpenFile(w.inputPath(w.inputCount-1), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	denied := w.user.Do(func() { file, err = w.createOwn(header) })
	return file, cmp.Or(denied, err)
}

func (w *workplace) createOwn(header file) (file *os.File, err error) {
	if w.root == nil {
		if err = os.MkdirAll(w.cwd, 0o777); err == nil {
			w.root, err = os.OpenRoot(w.cwd)
		}
	}
	if err == nil {
		err = w.root.MkdirAll(path.Dir(header.Name), 0o777)
	}
	if err != nil {
		return nil, err
	}
	if header.Mode.IsDir() {
		return nil, w.root.MkdirAll(header.Name, header.Mode.Perm()|0o700)
	}
	// Another run in this directory may have the old file open, or be running it.
	if err := w.root.Remove(header.Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if file, err = w.root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		err = file.Chmod(header.Mode.Perm())
	}
	return file, err
}

// remove may be called more than once.
func (w *workplace) remove() {
	w.removing.Do(func() {
		if w.root != nil {
			_ = w.root.Close()
		}
		if w.base != "" {
			_ = w.user.Do(func() { removeAll(w.base) })
		}
		if w.inputCount > 0 {
			removeAll(w.inputs)
		}
	})
}
