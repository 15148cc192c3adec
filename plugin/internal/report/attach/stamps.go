package attach

import (
	"io/fs"
	"os"
	"strings"
	"time"
)

// clockStep is how coarse the times of files can be.
const clockStep = 10 * time.Millisecond

// Stamps are files as they were before a run. Comparing needs no clock, and sees a file whose folder was moved in.
type Stamps map[string]fs.FileInfo

// Stamp notes the files that the patterns match now.
func Stamp(patterns []string, reach *Reach) Stamps {
	stamps, newest := Stamps{}, time.Time{}
	_ = reach.User.Do(func() { // Resolve has shown that this works.
		for _, pattern := range patterns {
			if strings.HasPrefix(pattern, "!") {
				continue
			}
			matches, _ := reach.expand(pattern) // Select says what is wrong with it.
			for _, path := range matches {
				if info, err := os.Stat(path); err == nil {
					stamps[path] = info
					if changeTime(info).After(newest) {
						newest = changeTime(info)
					}
				}
			}
		}
	})
	// Or a file that the run writes anew could keep its time.
	time.Sleep(min(clockStep-time.Since(newest), clockStep))
	return stamps
}

// has reports whether the file is as it was.
func (s Stamps) has(path string) bool {
	before, existed := s[path]
	if !existed {
		return false
	}
	now, err := os.Stat(path)
	return err == nil && os.SameFile(before, now) && before.Size() == now.Size() && changeTime(before).Equal(changeTime(now))
}
