package supervise

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	readBytes = 64 << 10
	// A stream that has carried floodBytes gets a wider pipe, for fewer and larger messages.
	floodBytes, wideBytes = 4 << 20, 256 << 10
)

// widePipes bounds how many there are: past a user's quota, Linux shrinks every new pipe of that user.
var widePipes = make(chan struct{}, 8)

var readBuffers = sync.Pool{New: func() any { return new([readBytes]byte) }}

// output carries a run's two streams to its observer. A blocked observer blocks the pipes, and so the command.
type output struct {
	readEnds, writeEnds [2]*os.File
	limit               int64
	// overLimit gets a value when the limit is passed.
	overLimit chan struct{}
	pumps     sync.WaitGroup

	mu         sync.Mutex
	total      int64
	delivering int
	lastActive time.Time
}

func newOutput(limit int64) (*output, error) {
	o := &output{limit: limit, overLimit: make(chan struct{}, 1), lastActive: time.Now()}
	for i := range o.readEnds {
		var err error
		if o.readEnds[i], o.writeEnds[i], err = os.Pipe(); err != nil {
			o.close()
			return nil, fmt.Errorf("creating the output pipes: %w", err)
		}
	}
	return o, nil
}

// start announces the process, then delivers its output.
func (o *output) start(pid int, observer Observer) {
	closeFiles(o.writeEnds[:])
	o.pumps.Go(func() {
		o.deliver(func() { observer.Spawned(pid) })
		o.pumps.Go(func() { o.pump(o.readEnds[1], observer.Stderr) })
		o.pump(o.readEnds[0], observer.Stdout)
	})
}

func (o *output) pump(pipe *os.File, observe func([]byte)) {
	pooled := readBuffers.Get().(*[readBytes]byte)
	defer readBuffers.Put(pooled)
	buffer := pooled[:]
	pass := func(n int) {
		if n = o.admit(n); n > 0 {
			o.deliver(func() { observe(buffer[:n]) })
		}
	}
	for total := 0; ; {
		n, err := pipe.Read(buffer)
		pass(n)
		if total += n; total >= floodBytes && len(buffer) < wideBytes {
			select {
			case widePipes <- struct{}{}:
				defer func() { <-widePipes }()
				widen(pipe)
				buffer = make([]byte, wideBytes)
			default:
			}
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			readRemainder(pipe, buffer, pass)
		}
		if err != nil {
			return
		}
	}
}

// admit counts n bytes, and returns how many of them are within the limit.
func (o *output) admit(n int) int {
	if o.limit == 0 {
		return n
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	room := o.limit - o.total
	o.total += int64(n)
	if room >= 0 && int64(n) > room {
		o.overLimit <- struct{}{}
	}
	return int(min(int64(n), max(room, 0)))
}

func (o *output) deliver(call func()) {
	o.mu.Lock()
	o.delivering++
	o.mu.Unlock()
	call()
	o.mu.Lock()
	o.delivering--
	o.lastActive = time.Now()
	o.mu.Unlock()
}

// untilIdle returns how much longer silence must last to reach the timeout. Waiting on the observer is not silence.
func (o *output) untilIdle(timeout time.Duration) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.delivering > 0 {
		return max(timeout, time.Millisecond)
	}
	return timeout - time.Since(o.lastActive)
}

// finish delivers what the pipes still hold. It does not wait for their end: a process outside the run may have been
// handed a pipe, as ssh hands its own to a connection master.
func (o *output) finish(outcome *Outcome) {
	closeFiles(o.writeEnds[:])
	for _, pipe := range o.readEnds {
		_ = pipe.SetReadDeadline(time.Unix(1, 0)) // Windows has no deadlines, and no such processes.
	}
	o.pumps.Wait()
	if o.limit > 0 && o.total > o.limit && outcome.Reason == Exited {
		outcome.Reason = OverOutput
	}
	o.close()
}

func (o *output) close() {
	closeFiles(o.readEnds[:])
	closeFiles(o.writeEnds[:])
}

// closeFiles ignores nil and closed files.
func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
