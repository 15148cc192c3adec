package spec

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

// The Landlock ABI versions that brought what this package uses.
const (
	// The same Linux release, 5.19, keeps signals from interrupting a call that a guard is answering.
	ABIWaitKillable = 2
	ABITruncate     = 3
	ABITCP          = 4
	ABIScopes       = 6
	ABIUnixSockets  = 9
)

// Network is how much of the network a command has.
type Network int

// The kinds of network access.
const (
	NetworkNone Network = iota
	NetworkListed
	NetworkAll
)

// Kernel is what a machine lets a sandbox use.
type Kernel struct {
	// ABI is the Landlock version, or 0.
	ABI        int
	Namespaces bool
	// CanGetFD is true when the guard of a namespace sandbox can get at a caller's descriptors.
	CanGetFD bool
}

// Sandbox is everything that a command may reach, besides the usual devices and its own /proc entry.
type Sandbox struct {
	Kernel
	// No path holds a symlink. One that has gained one by the time of the start is an error.
	Read, Write []string
	Network     Network
	// Relay has the list.
	Relay NetworkRules
	// Deny and ReadOnly win over the grants. In the basic sandbox, they must not overlap a writable path.
	Deny, ReadOnly []string
	// Runs holds the private directories of all runs. Of it, only Own can be reached.
	Runs, Own string

	// The rest needs namespaces. Links lead to granted paths. GuardedLinks lead to those of Deny and ReadOnly, and must
	// not be replaced.
	Links, GuardedLinks []paths.Link
	// Views are directories of the private one that the command sees at another path, such as /tmp. Parents come first.
	Views []View
	// SharedMemoryBytes is the size of /dev/shm, or 0 for the kernel's default.
	SharedMemoryBytes int64
}

// View shows Source at Path. What is granted beneath Path shows through.
type View struct{ Path, Source string }

// Locate returns where the machine has a path as the command spells it.
func (s Sandbox) Locate(path string) string {
	for _, view := range slices.Backward(s.Views) {
		if paths.Within(path, view.Path) && !s.Grants(path) {
			return view.Source + path[len(view.Path):]
		}
	}
	return path
}

// Spell reverses Locate.
func (s Sandbox) Spell(path string) string {
	for _, view := range s.Views {
		if paths.Within(path, view.Source) {
			return view.Path + path[len(view.Source):]
		}
	}
	return path
}

// Check says what the kernel lacks to enforce the spec.
func (s Sandbox) Check() error {
	if s.ABI < 1 {
		return errors.New("this system has no Landlock, which needs Linux 5.13 or later on amd64 or arm64, " +
			`with "landlock" in /sys/kernel/security/lsm`)
	}
	return nil
}

// GuardsTCP reports whether a guard makes all of the command's TCP connections.
func (s Sandbox) GuardsTCP() bool {
	return s.Network == NetworkListed || s.Network == NetworkNone && !s.Namespaces
}

// Grants reports whether a path that has no links lies in a granted one.
func (s Sandbox) Grants(path string) bool {
	return paths.Within(path, s.Read...) || paths.Within(path, s.Write...)
}

// CanRead reports whether the command may read a path that has no links.
func (s Sandbox) CanRead(path string) bool {
	return s.Grants(path) && !s.hides(path)
}

func (s Sandbox) hides(path string) bool {
	return paths.Within(path, s.Deny...) || s.Runs != "" && paths.Within(path, s.Runs) && !paths.Within(path, s.Own)
}

// CanWrite is CanRead for writing.
func (s Sandbox) CanWrite(path string) bool {
	return paths.Within(path, s.Write...) && !s.hides(path) && !paths.Within(path, s.ReadOnly...)
}

// Name says which of the two sandboxes the kernel gives.
func (k Kernel) Name() string {
	if k.Namespaces {
		return "namespaces"
	}
	return "basic"
}

// HasUnixSockets reports whether the command can create Unix sockets. An older Landlock cannot tell its own from those
// of other programs, such as a container engine, so there a guard must.
func (s Sandbox) HasUnixSockets() bool {
	return s.ABI >= ABIUnixSockets || s.GuardsConnect() || !s.Namespaces && s.GuardsTCP()
}

// GuardsConnect reports whether a guard, and not Landlock, decides which Unix sockets a command may connect to.
func (k Kernel) GuardsConnect() bool {
	return k.ABI < ABIUnixSockets && k.Namespaces && k.CanGetFD
}

// Support is what was found.
type Support struct {
	Kernel
	// Obstacle keeps every sandbox from working, and Remedy says what to do about it.
	Obstacle, Remedy string
	// NoNamespaces says why there are none, and NamespacesRemedy what would give them.
	NoNamespaces, NamespacesRemedy string
	// CannotTrace is true when a guard cannot read the calls that it is asked about.
	CannotTrace bool
}

// PlaceholderMode is the mode by which one is known, also after a crash has left it.
const PlaceholderMode = fs.ModeDir | fs.ModeSticky | 0o555

// IsPlaceholder reports whether a file is a placeholder.
func IsPlaceholder(info fs.FileInfo) bool { return info.Mode()&^fs.ModeSetgid == PlaceholderMode }
