package sandbox

import "golang.org/x/sys/unix"

// dirWatch tells whether any of some directories has changed. A nil one, or one that missed a directory, always says
// so.
type dirWatch struct {
	fd         int
	isComplete bool
}

func newDirWatch() *dirWatch {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &dirWatch{fd, true}
}

func (w *dirWatch) add(dir string) {
	if w != nil {
		_, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_ATTRIB|unix.IN_CREATE|unix.IN_MOVED_TO)
		w.isComplete = w.isComplete && err == nil
	}
}

func (w *dirWatch) isQuiet() bool {
	if w == nil || !w.isComplete {
		return false
	}
	events, err := unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, 0)
	return err == nil && events == 0
}

func (w *dirWatch) close() {
	if w != nil {
		_ = unix.Close(w.fd)
	}
}
