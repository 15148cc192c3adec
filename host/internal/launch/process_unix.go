//go:build unix

package launch

import (
	"debug/elf"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// detached keeps the terminal's Ctrl-C from the plugin: stopping its runs is for the host to decide.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}

func killGroup(process *os.Process) {
	_ = syscall.Kill(-process.Pid, syscall.SIGKILL)
}

// privateCopy copies a binary into a new directory, or returns "" if it should be run where it is. Linux refuses to
// overwrite a running program, so a plain cp could not replace it; and a copy cannot change once it is verified.
func privateCopy(path string) string {
	source, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer source.Close()
	// A script may look for files beside itself, and other systems need a running program's path.
	magic := make([]byte, len(elf.ELFMAG))
	_, _ = source.ReadAt(magic, 0)
	if string(magic) != elf.ELFMAG || runtime.GOOS != "linux" {
		return ""
	}
	dir, err := os.MkdirTemp(socketParent(), "plugin-copy")
	if err != nil {
		return ""
	}
	private, err := os.OpenFile(filepath.Join(dir, filepath.Base(path)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err == nil {
		_, err = io.Copy(private, source)
		// The disk may be full, or mounted noexec.
		err = errors.Join(err, private.Close(), unix.Access(private.Name(), unix.X_OK))
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return ""
	}
	return private.Name()
}
