package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Devices are those that every command may use.
var Devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// NameServices are the sockets through which a system may resolve names.
var NameServices = []string{"/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"}

// MachineFacts are the parts of /proc that describe no process.
var MachineFacts = []string{
	"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime", "/proc/version",
	"/proc/filesystems", "/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/crypto", "/proc/sys/net/core",
}

// SystemPaths are what ordinary programs read, besides MachineFacts.
func SystemPaths() []string {
	return []string{
		"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/nix/store", "/snap",
		// These are often links to places outside the directories above.
		"/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/ssl/certs", "/var/lib/ca-certificates",
		"/sys/devices/system/cpu", "/sys/kernel/mm",
	}
}

// Installation returns what the programs in dir load when they are installed outside the system directories, as by
// pyenv, nvm, conda or a virtual environment. It leaves out the rest of a prefix such as ~ or ~/.cargo.
func Installation(dir string) []string {
	prefix, name := filepath.Dir(dir), filepath.Base(dir)
	has := func(entry string) bool {
		_, err := os.Lstat(filepath.Join(prefix, entry))
		return err == nil
	}
	// A package loads its neighbours, up to those of the outermost node_modules.
	if above, _, isPackage := strings.Cut(dir+"/", "/node_modules/"); isPackage {
		return []string{above + "/node_modules"}
	}
	switch {
	case name == "shims" && (has("versions") || has("installs")),
		name == "bin" && (has("pyvenv.cfg") || has("conda-meta")):
		return []string{prefix}
	case name == "bin":
		return []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "libexec")}
	default:
		return nil
	}
}

// SystemFiles take the place of the machine's in the namespace, so that every name comes to the resolver.
func SystemFiles() map[string]string {
	hostname, _ := os.Hostname()
	return map[string]string{
		"/etc/resolv.conf": fmt.Sprintf("nameserver %v\nsearch .\n", ResolverAddress.Addr()),
		"/etc/hosts": fmt.Sprintf(
			"127.0.0.1 localhost\n::1 localhost ip6-localhost\n%v %s\n",
			MachineAddress,
			hostname,
		),
	}
}
