package remote

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// workplace is where a call's files go.
type workplace struct {
	// own are the directories that end with the call.
	own    []string
	cwd    string
	user   *process.User
	inputs []string
	root   *os.Root
}

func cannotWrite(err error) *fault.Fault {
	if err == nil {
		return nil
	}
	return fault.New(shared.CodeSpawnFailed, "The run's files cannot be written on the target: %v.", err)
}

// open gives the request a new base directory, and its inputs their paths. A test's files go there whatever cwd says.
func (w *workplace) open(parent string, in *resolve.Input, isTrial bool) (problem *fault.Fault) {
	if w.user, problem = resolve.UserOf(*in); problem != nil {
		return problem
	}
	baseParent := parent
	if w.user != nil { // It could not get through the daemon's directories.
		baseParent = ""
	}
	base, err := os.MkdirTemp(baseParent, "run-")
	if err != nil {
		return cannotWrite(err)
	}
	w.own = append(w.own, base)
	if w.user != nil {
		if err := os.Chown(base, w.user.UID, w.user.GID); err != nil {
			return cannotWrite(err)
		}
	}
	in.BaseDir = base
	if w.cwd, problem = resolve.CwdOf(*in, w.user); problem != nil {
		return problem
	}
	if isTrial {
		w.cwd, in.Config.Cwd = base, ""
	}
	lists := [][]shared.Input{in.Inputs}
	for _, subtask := range in.Subtasks {
		lists = append(lists, subtask.Inputs)
	}
	staging := filepath.Join(parent, filepath.Base(base)+"-inputs")
	for _, list := range lists {
		for i := range list {
			list[i].Path = filepath.Join(staging, strconv.Itoa(len(w.inputs)))
			w.inputs = append(w.inputs, list[i].Path)
		}
	}
	if len(w.inputs) > 0 {
		w.own = append(w.own, staging)
		return cannotWrite(os.Mkdir(staging, 0o700))
	}
	return nil
}

// receive takes all the files. After a problem it only reads them.
func (w *workplace) receive(next func() (Order, error), problem *fault.Fault) (*fault.Fault, error) {
	var file *os.File
	finish := func() {
		if file != nil {
			problem, file = cmp.Or(problem, cannotWrite(file.Close())), nil
		}
	}
	for {
		order, err := next()
		switch {
		case err != nil || order.Sent:
			finish()
			return problem, err
		case problem != nil:
		case order.File != nil:
			finish()
			file, err = w.create(*order.File)
		default:
			_, err = file.Write(order.Data)
		}
		problem = cmp.Or(problem, cannotWrite(err))
	}
}

// create returns nil for a directory. It follows no link out of the working directory.
func (w *workplace) create(header File) (file *os.File, err error) {
	if header.IsInput {
		file, err = os.OpenFile(w.inputs[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		w.inputs = w.inputs[1:]
		return file, err
	}
	denied := w.user.Do(func() { file, err = w.createOwn(header) })
	return file, cmp.Or(denied, err)
}

func (w *workplace) createOwn(header File) (file *os.File, err error) {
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

// remove may be called twice.
func (w *workplace) remove() {
	if w.root != nil {
		_ = w.root.Close()
	}
	for i, dir := range w.own {
		if i == 0 {
			_ = w.user.Do(func() { removeAll(dir) })
		} else {
			removeAll(dir)
		}
	}
	w.own = nil
}
