package pool

import (
	"errors"
	"fmt"
	"io"
	"os"
)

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
