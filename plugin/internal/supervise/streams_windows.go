package supervise

import (
	"errors"
	"os"
)

func readRemainder(*os.File, []byte, func(int)) {}

// openTerminal is never reached: a config with tty is refused on Windows.
func openTerminal() (own, theirs *os.File, err error) { return nil, nil, errors.ErrUnsupported }

func typeEndOfInput(_, _ *os.File) (stop func()) { return func() {} }
