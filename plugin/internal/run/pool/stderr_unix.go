//go:build unix

package pool

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/logging"
)

// stderrRelay passes the supervisors' stderr to the plugin's log. They do not get the plugin's own: a host would take a
// supervisor's panic for the plugin's, and would wait for the pipe to close while they outlive a dead plugin.
type stderrRelay struct {
	mu       sync.Mutex
	writeEnd *os.File
	relaying sync.WaitGroup
}

// open returns the pipe that all supervisors share.
func (r *stderrRelay) open(logger hclog.Logger) (*os.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writeEnd == nil {
		readEnd, writeEnd, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		r.writeEnd = writeEnd
		r.relaying.Go(func() { relay(readEnd, logger) })
	}
	return r.writeEnd, nil
}

// close is for when every supervisor has ended.
func (r *stderrRelay) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.writeEnd.Close()
	r.writeEnd = nil
	r.relaying.Wait()
}

func relay(pipe *os.File, logger hclog.Logger) {
	defer pipe.Close()
	reader := bufio.NewReader(pipe)
	for {
		line, err := reader.ReadSlice('\n')
		if bytes.HasPrefix(line, []byte(`{"@`)) {
			_, _ = logging.Output.Write(line)
		} else if text := bytes.TrimSpace(line); len(text) > 0 {
			logger.Error("supervisor: " + string(text))
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}
