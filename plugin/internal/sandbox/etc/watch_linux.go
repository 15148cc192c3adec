package etc

import "golang.org/x/sys/unix"

// watch tells whether any of some directories has changed. A nil one, or one that missed a directory, always says so.
type watch struct {
	fd         int
	isComplete bool
}

func newWatch() *watch {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &watch{fd, true}
}

func (w *watch) add(dir string) {
	if w != nil {
		_, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_ATTRIB|unix.IN_CREATE|unix.IN_MOVED_TO)
		w.isComplete = w.isComplete && err == nil
	}
}

func (w *watch) isQuiet() bool {
	if w == nil || !w.isComplete {
		return false
	}
	events, err := unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, 0)
	return err == nil && events == 0
}

func (w *watch) close() {
	if w != nil {
		_ = unix.Close(w.fd)
	}
}
