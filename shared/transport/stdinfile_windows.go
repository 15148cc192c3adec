package transport

import (
	"errors"
	"os"
)

func offerFile(*os.File) (socket string, withdraw func(), err error) { return "", func() {}, nil }

func takeFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }
