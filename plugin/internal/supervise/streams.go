package supervise

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// pipes are a run's stdout and stderr.
type pipes struct{ readEnds, writeEnds [2]*os.File }

func openPipes(open func() (readEnd, writeEnd *os.File, err error)) (p pipes, err error) {
	for i := range p.readEnds {
		if p.readEnds[i], p.writeEnds[i], err = open(); err != nil {
			p.close()
			return pipes{}, err
		}
	}
	return p, nil
}

func (p pipes) close() {
	closeFiles(p.readEnds[:])
	closeFiles(p.writeEnds[:])
}

// closeFiles ignores nil and closed files.
func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// feed makes the pipe that is the command's stdin, and fills it as the command reads.
func (o *output) feed(input io.Reader, failed func(error)) error {
	theirs, own, err := os.Pipe()
	if err != nil {
		o.close()
		return fmt.Errorf("creating the input pipe: %w", err)
	}
	o.input = []*os.File{theirs, own}
	o.startFeeding = func() {
		for buffer := make([]byte, readBytes); ; {
			n, readErr := input.Read(buffer)
			switch _, err := own.Write(buffer[:n]); {
			case err != nil: // The command wants no more.
				return
			case errors.Is(readErr, io.EOF):
				_ = own.Close()
				return
			case readErr != nil:
				failed(fmt.Errorf("its input could not be read: %w", readErr))
				return
			}
		}
	}
	return nil
}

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
	pipes
	limit int64
	// overLimit gets a value when the limit is passed.
	overLimit chan struct{}
	progress  chan string
	pumps     sync.WaitGroup
	// input is the two ends of the stdin pipe, if there is one.
	input        []*os.File
	startFeeding func()
	// stopTyping is nil unless the streams are terminals.
	stopTyping func()

	// onOutput is told of each read.
	onOutput func()
	activity []*os.File
	// delivering counts the calls of the observer that have not returned.
	delivering atomic.Int32

	mu    sync.Mutex
	total int64
}

func newOutput(j *spec.Job) (o *output, err error) {
	o = &output{

		limit:     j.Limits.OutputBytes,
		overLimit: make(chan struct{}, 1),
		progress:  make(chan string, 1),
		onOutput:  func() {},
	}
	if !j.Command.Terminal {
		if o.pipes, err = openPipes(os.Pipe); err != nil {
			return nil, fmt.Errorf("creating the output pipes: %w", err)
		}
		return o, nil
	}
	if o.pipes, err = openPipes(openTerminal); err != nil {
		return nil, fmt.Errorf("creating a terminal: %w", err)
	}
	o.stopTyping = typeEndOfInput(o.readEnds[0], o.writeEnds[0])
	return o, nil
}

// start announces the process, if its pid is known, and then delivers its output.
func (o *output) start(spawned shared.Spawned, observer Observer) {
	if o.input != nil {
		_ = o.input[0].Close()
		go o.startFeeding()
	}
	// A terminal that nobody holds reads as ended, though the command may open it again.
	if o.stopTyping == nil {
		closeFiles(o.writeEnds[:])
	}
	o.pumps.Go(func() {
		if spawned.PID != 0 {
			o.deliver(func() { observer.Spawned(spawned) })
		}
		o.pumps.Go(func() {

			for line := range o.progress {
				observer.Progress(line)
			}
		})
		o.pumps.Go(func() { o.pump(o.readEnds[1], observer.Stderr) })
		o.pump(o.readEnds[0], observer.Stdout)
	})
}

// offerProgress never blocks: it replaces a line that the observer has not taken yet.
func (o *output) offerProgress(line string) {
	select {
	case <-o.progress:
	default:
	}
	o.progress <- line
}

func (o *output) pump(pipe *os.File, observe func([]byte)) {
	defer pipe.Close() // The pipes usually end before the outcome comes, so the result need not wait for this.
	pooled := readBuffers.Get().(*[readBytes]byte)
	defer readBuffers.Put(pooled)
	buffer := pooled[:]
	pass := func(n int) {
		n = o.admit(n)
		if n > 0 {
			o.onOutput()
			o.deliver(func() { observe(buffer[:n]) })
		}
	}
	for total := 0; ; {
		n, err := pipe.Read(buffer)
		pass(n)
		total += n
		if total >= floodBytes && len(buffer) < wideBytes {
			select {
			case widePipes <- struct{}{}:
				defer func() { <-widePipes }()
				process.WidenPipe(pipe, wideBytes)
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
	o.delivering.Add(1)
	defer o.delivering.Add(-1)
	call()
}

// finish delivers what the pipes still hold. It does not wait for their end: a process outside the run may have been
// handed a pipe, as ssh hands its own to a connection master.
func (o *output) finish(outcome *spec.Outcome) {
	if o.stopTyping != nil {
		o.stopTyping()
	}
	closeFiles(o.writeEnds[:])
	for _, pipe := range o.readEnds {
		_ = pipe.SetReadDeadline(time.Unix(1, 0)) // Windows has no deadlines, and no such processes.
	}
	close(o.progress)
	o.pumps.Wait()
	if o.limit > 0 && o.total > o.limit && outcome.Reason == spec.Exited {
		outcome.Reason = spec.OverOutput
	}
	o.close()
}

func (o *output) close() {
	o.pipes.close()
	closeFiles(o.activity)
	closeFiles(o.input)
}
