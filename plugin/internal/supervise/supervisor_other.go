//go:build unix && !linux

package supervise

func prepareProcess() {}
