package remote

import (
	"cmp"
	"encoding/gob"
	"os"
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
	copy              *copying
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
	w.copy = &copying{dir: w.cwd, deleted: header.Deleted}
	return problem
}

// receive takes all the files. After a problem it only reads them.
func (w *workplace) receive(from *gob.Decoder, problem *fault.Fault) (*fault.Fault, error) {
	var current *os.File
	defer func() { _ = current.Close() }()
	for {
		var part uploadPart
		if err := from.Decode(&part); err != nil {
			return problem, err
		}
		switch {
		case problem != nil:
		case part.File == nil && !part.IsEnd:
			_, err := current.Write(part.Data)
			problem = cannotWrite(err)
		default:
			var err error
			if current != nil {
				err = current.Close()
			}
			if err == nil {
				current, err = w.next(part.File)
			}
			problem = cannotWrite(err)
		}
		if part.IsEnd {
			return problem, nil
		}
	}
}

// next puts the last file in its place, and returns where the next one's data goes, if it has any. header is nil at the
// end.
func (w *workplace) next(header *file) (data *os.File, err error) {
	if header == nil || header.IsInput {
		if err := w.asUser(w.copy.finish); err != nil || header == nil {
			return nil, err
		}
		if err := os.MkdirAll(w.inputs, 0o700); err != nil {
			return nil, err
		}
		w.inputCount++
		return os.OpenFile(w.inputPath(w.inputCount-1), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	err = w.asUser(func() error {
		data, err = w.copy.add(*header)
		return err
	})
	return data, err
}

func (w *workplace) asUser(work func() error) (err error) {
	denied := w.user.Do(func() { err = work() })
	return cmp.Or(denied, err)
}

// remove may be called more than once.
func (w *workplace) remove() {
	w.removing.Do(func() {
		if w.copy != nil {
			_ = w.user.Do(w.copy.close)
		}
		if w.base != "" {
			_ = w.user.Do(func() { removeAll(w.base) })
		}
		if w.inputCount > 0 {
			removeAll(w.inputs)
		}
	})
}
