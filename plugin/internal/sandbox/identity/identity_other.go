//go:build !linux

package identity

import "errors"

// Do calls work. Only Linux can do so as another user.
func (u *User) Do(work func()) error {
	if u != nil {
		return errors.ErrUnsupported
	}
	work()
	return nil
}
