//go:build unix

package resolve

import (
	"bytes"
	"debug/elf"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

// Shell is the program that runs shell lines, and scripts without a shebang.
const Shell = "/bin/sh"

// defaultPath is the PATH of a run that has none.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// headBytes is as much of a shebang line as Linux reads.
const headBytes = 256

func spellings(path string) []string { return []string{path} }

// Inspect looks inside an executable file for what the kernel would report only as "no such file". It returns the
// interpreters that a script needs, and whether the script lacks a shebang and so has to be given to Shell.
func (s search) Inspect(path string, _ []string) (interpreters []string, needsShell bool, problem *fault.Fault) {
	head := readHead(path)
	line, _, _ := bytes.Cut(head, []byte("\n"))
	switch {
	case head == nil, bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		return nil, false, nil
	case bytes.HasPrefix(head, []byte("\uFEFF")),
		bytes.HasPrefix(head, []byte("\xff\xfe")),
		bytes.HasPrefix(head, []byte("\xfe\xff")):
		return nil, false, cannotRun("Script %s starts with a byte order mark (BOM), which hides its first line.", path).
			Remedy("Save it as UTF-8 without a BOM.")
	case bytes.IndexByte(line, 0) >= 0:
		return nil, false, nil
	case bytes.HasSuffix(line, []byte("\r")):
		return nil, false, cannotRun("Script %s has Windows (CRLF) line endings.", path).
			Remedy("Save it with LF line endings, for example: dos2unix %s", shellquote.Join(path))
	}
	shebang, _ := bytes.CutPrefix(line, []byte("#!"))
	words := strings.Fields(string(shebang))
	if len(shebang) == len(line) || len(words) == 0 {
		return nil, true, nil
	}
	names := []string{s.Absolute(words[0])}
	if filepath.Base(words[0]) == "env" && len(words) > 1 && !strings.HasPrefix(words[1], "-") &&
		!strings.Contains(words[1], "=") {
		names = append(names, words[1])
	}
	for _, name := range names {
		found, unusable := s.find(name)
		if unusable != nil {
			return nil, false, cannotRun("Script %s needs the interpreter %s. %s", path, name, unusable.Message).
				Remedy("Install the interpreter, or correct the script's #! line.")
		}
		interpreters = append(interpreters, found)
	}
	return interpreters, false, nil
}

// readHead returns nil for a file that may be executed but not read.
func readHead(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	head := make([]byte, headBytes)
	n, _ := unix.Read(fd, head)
	return head[:max(n, 0)]
}

// inspectBinary says why Linux would refuse a binary. It is too slow for every run, so a run asks after a refusal.
func inspectBinary(path string) *fault.Fault {
	head := readHead(path)
	line, _, _ := bytes.Cut(head, []byte("\n"))
	if runtime.GOOS != "linux" || bytes.IndexByte(line, 0) < 0 && !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return nil
	}
	binary, err := elf.Open(path)
	if err != nil {
		return cannotRun("Command %s is neither a Linux program nor a script.", path).Remedy("Use a build for this system.")
	}
	defer binary.Close()
	foreign := map[string]elf.Machine{"amd64": elf.EM_AARCH64, "arm64": elf.EM_X86_64}
	if machine, known := foreign[runtime.GOARCH]; known && binary.Machine == machine {
		return cannotRun("Command %s is built for another processor (%v).", path,
			machine).Remedy("Use a build for %s.", runtime.GOARCH)
	}
	for _, segment := range binary.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
		loader := string(bytes.TrimRight(name, "\x00"))
		if _, err := os.Stat(loader); err != nil {
			return cannotRun("Command %s needs the interpreter %s, which is missing.", path, loader).
				Remedy("Use a build for this system's C library.")
		}
	}
	return nil
}
