package slot

import (
	"context"
	"os"
	"path/filepath"
)

// Turn is a run's sole right to the directories that its config's attachments reach into. Nobody could tell which of two
// runs had written a file there.
type Turn struct {
	// Lock holds the turn for as long as any process has it open. It is nil on some systems.
	Lock    *os.File
	release func()
}

// Release gives up this process's hold on the turn. It may be called more than once, and on nil.
func (t *Turn) Release() {
	if t != nil {
		t.release()
	}
}

// TakeTurn returns nil while a run of any host on this machine has one of the directories. A directory's value is true
// if those beneath it count too.
func TakeTurn(dirs map[string]bool) (*Turn, error) {
	// A lock's value is true if it is exclusive.
	locks := map[string]bool{}
	for dir, isTree := range dirs {
		locks["in "+dir] = true
		if isTree {
			locks["beneath "+dir] = true
		}
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if name := "beneath " + filepath.Dir(dir); !locks[name] {
				locks[name] = false
			}
		}
	}
	return lockAll(locks)
}

// AwaitTurn waits for TakeTurn. It returns nil if ctx ends first.
func AwaitTurn(ctx context.Context, dirs map[string]bool) (turn *Turn, err error) {
	poll(ctx, func() bool {
		turn, err = TakeTurn(dirs)
		return turn != nil || err != nil
	})
	return turn, err
}
