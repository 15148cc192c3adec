//go:build !linux

package ipc

func useUsualSlack() (restore func()) { return func() {} }
