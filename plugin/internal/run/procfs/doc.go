// Package procfs reads processes from Linux's /proc. Its pids are those of the caller's namespace, even where /proc was
// mounted in an outer one.
package procfs
