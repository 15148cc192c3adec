//go:build unix

package ipc

import "os"

// Role is the argument that makes this binary a helper.
type Role string

// The helpers.
const (
	Supervisor Role = "(supervisor)"
	Confine    Role = "(confine)"
	Init       Role = "(sandbox init)"
	Probe      Role = "(probe)"
)

// channelFD is where a helper finds its end of the channel.
const channelFD = 3

// Args returns the command line of a helper.
func (r Role) Args() []string { return []string{os.Args[0], string(r)} }

// Adopt returns the channel to this process's parent if it was started in the role, and otherwise nil.
func (r Role) Adopt() *Channel {
	if len(os.Args) != 2 || os.Args[1] != string(r) {
		return nil
	}
	parent, err := openChannel(channelFD)
	if err != nil {
		os.Exit(1)
	}
	return parent
}

// HelperEnv keeps a helper small, and free of the host's variables.
func HelperEnv() []string {
	return []string{"GOMAXPROCS=1", "GOGC=50", "GORACE=" + os.Getenv("GORACE")}
}
