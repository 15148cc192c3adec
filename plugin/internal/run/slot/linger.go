package slot

import (
	"sync"
	"time"
)

// lingerTime is how long a consumer that does not take a run's output can keep the next run waiting.
const lingerTime = time.Second

// Linger keeps a slot past its run's last process, so that the next run cannot change the files that this one attaches.
type Linger struct {
	release func()
	timer   *time.Timer
}

// Linger takes over the release of the slot.
func (s *Slot) Linger() *Linger { return &Linger{release: sync.OnceFunc(s.Release)} }

// Begin is for when the last process has ended.
func (l *Linger) Begin() { l.timer = time.AfterFunc(lingerTime, l.release) }

// Extend keeps the slot until Release. It returns false if that is too late.
func (l *Linger) Extend() bool { return l.timer.Stop() }

// Release may be called more than once, and on nil.
func (l *Linger) Release() {
	if l != nil {
		l.release()
	}
}
