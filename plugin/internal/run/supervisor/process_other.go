//go:build unix && !linux

package supervisor

func prepareProcess() {}
