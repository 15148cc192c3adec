//go:build !linux

package launch

import "os/exec"

func start(cmd *exec.Cmd) error { return cmd.Start() }
