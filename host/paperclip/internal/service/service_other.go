//go:build !linux

package service

// Enter has nothing to do on this system.
func Enter(string) Place { return Place{} }
