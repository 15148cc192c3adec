package transport

import (
	"errors"
	"os"
)

func offerFile(*os.File) (socket string, withdraw func(), err error) { return "", func() {}, nil }

func takeFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }

// watchHost returns a channel that closes when the parent process ends.
func watchHost() <-chan struct{} {
	gone := make(chan struct{})
	if parent, err := os.FindProcess(os.Getppid()); err == nil {
		go func() {
			if _, err := parent.Wait(); err == nil {
				close(gone)
			}
		}()
	}
	return gone
}
