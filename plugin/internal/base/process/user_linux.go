package process

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Do calls work with the user's file permissions, so that root never touches a file for a command that could not.
// work must not start goroutines: only this thread is changed.
func (u *User) Do(work func()) error {
	if u == nil {
		work()
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := unix.Getgroups()
	if err != nil {
		return err
	}
	// Unlike package syscall's, these calls change one thread.
	if err := unix.Setgroups(u.Groups); err != nil {
		return err
	}
	defer func() {
		_ = unix.Setfsuid(os.Geteuid())
		_ = unix.Setfsgid(os.Getegid())
		_ = unix.Setgroups(own)
	}()
	_ = unix.Setfsgid(u.GID)
	_ = unix.Setfsuid(u.UID)
	// setfsuid reports no errors; asking again tells whether it worked.
	if now, _ := unix.SetfsuidRetUid(u.UID); now != u.UID {
		return errors.New("setfsuid was refused")
	}
	work()
	return nil
}

// Become makes the whole process the user, for good.
func (u *User) Become() error {
	if u == nil {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(u.Groups), syscall.Setgid(u.GID), syscall.Setuid(u.UID)); err != nil {
		return fmt.Errorf("becoming user %s: %w", u.Name, err)
	}
	return nil
}
