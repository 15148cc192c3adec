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
)

// detached keeps the terminal's Ctrl-C from the plugin: stopping its runs is for the host to decide.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}

func killGroup(process *os.Process) {
	_ = syscall.Kill(-process.Pid, syscall.SIGKILL)
}

// privateCopy copies a binary into dir, or returns "" if it should be run where it is. Linux refuses to overwrite a
// running program, so a plain cp could not replace it; and a copy cannot change between its checksum and its start.
func privateCopy(path, dir string) string {
	source, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer source.Close()
	// A script may look for files beside itself, and other systems need a running program's path.
	magic := make([]byte, len(elf.ELFMAG))
	if _, _ = source.ReadAt(magic, 0); string(magic) != elf.ELFMAG || runtime.GOOS != "linux" {
		return ""
	}
	private, err := os.OpenFile(filepath.Join(dir, filepath.Base(path)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return ""
	}
	_, err = io.Copy(private, source)
	if errors.Join(err, private.Close()) != nil {
		_ = os.Remove(private.Name())
		return ""
	}
	return private.Name()
}
