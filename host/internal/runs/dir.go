package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const socketSuffix = ".sock"

// runsDir is the path of runs/.
type runsDir string

func (d runsDir) path(name string) string { return filepath.Join(string(d), name) }

// prepare creates the directory, and refuses one that another user could enter or has made.
func (d runsDir) prepare() error {
	if err := os.Mkdir(string(d), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(string(d))
	if err != nil {
		return err
	}
	return checkPrivate(string(d), info)
}

// atSocket calls use with an address of a host's socket. An address has room for about a hundred bytes, so on Linux it
// goes through a descriptor.
func (d runsDir) atSocket(host string, use func(address string) error) error {
	if runtime.GOOS != "linux" {
		return use(d.path(host + socketSuffix))
	}
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s%s", dir.Fd(), host, socketSuffix))
}

// hosts lists the names of those that have a socket.
func (d runsDir) hosts() (names []string, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: only the owner of %s can see its runs, and no sandboxed command can", fs.ErrPermission, d)
	}
	for _, entry := range entries {
		if name, isSocket := strings.CutSuffix(entry.Name(), socketSuffix); isSocket {
			names = append(names, name)
		}
	}
	return names, nil
}

// dial connects to a host. It removes the socket of one that was killed.
func (d runsDir) dial(host string) (conn net.Conn, err error) {
	err = d.atSocket(host, func(address string) (err error) {
		conn, err = net.DialTimeout("unix", address, answerTimeout)
		return err
	})
	// A socket that has just been made may not be listening yet.
	if info, statErr := os.Lstat(d.path(host + socketSuffix)); isRefused(err) && statErr == nil && time.Since(info.ModTime()) > answerTimeout {
		_ = os.Remove(d.path(host + socketSuffix))
	}
	return conn, err
}

func isGone(err error) bool { return isRefused(err) || errors.Is(err, fs.ErrNotExist) }
