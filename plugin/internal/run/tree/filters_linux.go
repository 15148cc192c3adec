//go:build !portable

package tree

import (
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/procfs"
)

// SpareFilters asks all to end but those that read a pipe, and their descendants. The others may hold that pipe open.
// input is the inode of the run's own input, and elapsed the time since the command's exit.
func (m *Members) SpareFilters(input uint64, elapsed time.Duration) (left Leftovers) {
	if m.filters == nil {
		m.filters, m.doubted, m.terminated = map[procfs.ID]bool{}, map[procfs.ID]bool{}, map[procfs.ID]bool{}
	}
	isFilter, isEnding := map[int]bool{}, map[int]bool{}
	for _, p := range procfs.WithDescendants(m.parent, m.roots()) {
		switch {
		case p.Zombie:
		case m.terminated[p.ID]:
			isEnding[p.PID] = true
		case m.filters[p.ID] || isFilter[p.Parent] || p.ReadsPipe(input):
			m.filters[p.ID], isFilter[p.PID] = true, true
			left.Filters = append(left.Filters, p.Name)
		case isEnding[p.Parent] && !m.doubted[p.ID]: // What a process starts while it cleans up is its own to end.
			isEnding[p.PID] = true
		case p.Busy && elapsed < doubtTime: // One that was just forked has yet to arrange its descriptors.
			left.Undecided, m.doubted[p.ID] = true, true
		default:
			m.terminated[p.ID] = true
			left.Stopped = append(left.Stopped, p.Name)
			p.Signal(syscall.SIGTERM, syscall.SIGCONT)
		}
	}
	return left
}
