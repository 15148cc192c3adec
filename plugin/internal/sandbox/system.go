package sandbox

import (
	"os"
	"path/filepath"
)

// SystemPaths are what ordinary programs read. /proc is listed piece by piece, to leave other processes out.
func SystemPaths() []string {
	return []string{
		"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/nix/store", "/snap",
		// These are often links to places outside the directories above.
		"/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/ssl/certs", "/var/lib/ca-certificates",
		"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime", "/proc/version",
		"/proc/filesystems", "/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/crypto", "/proc/sys/net/core",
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
	switch {
	case name == "shims" && (has("versions") || has("installs")), name == "bin" && (has("pyvenv.cfg") || has("conda-meta")):
		return []string{prefix}
	case name == "bin":
		return []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "libexec")}
	default:
		return nil
	}
}
