//go:build !linux

package process

import "errors"

// Do calls work. Only Linux can do so as another user.
func (u *User) Do(work func()) error {
	if u != nil {
		return errors.ErrUnsupported
	}
	work()
	return nil
}

// ProcHidesProcesses is false on this system.
func ProcHidesProcesses() bool { return false }

func useUsualSlack() (restore func()) { return func() {} }
