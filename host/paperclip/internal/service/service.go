// Package service fits a host into the systemd service or the container that Paperclip runs in.
package service

import "github.com/paperclipprocessadapter/paperclip-process-adapter/shared"

// Place is what a host can rely on where it runs.
type Place struct {
	// Obstacle says why a job would not outlive a restart of Paperclip, and Remedy what to do. Both are empty if it would.
	Obstacle, Remedy string
	// Scope is the systemd scope that the host has moved to, or empty.
	Scope string
}

// SurvivalCheck says whether jobs outlive a restart.
func (p Place) SurvivalCheck() shared.Check {
	check := shared.Check{Code: "survive_restart", Level: shared.LevelInfo}
	switch {
	case p.Obstacle != "":
		check.Level, check.Hint = shared.LevelWarn, p.Remedy
		check.Message = "A job with surviveRestart would not outlive a restart of Paperclip: " + p.Obstacle + "."
	case p.Scope != "":
		check.Message = "A job with surviveRestart outlives a restart of Paperclip, in the systemd scope " + p.Scope + "."
	default:
		check.Message = "A job with surviveRestart outlives a restart of Paperclip."
	}
	return check
}
