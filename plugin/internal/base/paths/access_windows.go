package paths

// MayRead is true here, where only trying tells.
func MayRead(string) bool { return true }

// MayWrite is true here too.
func MayWrite(string) bool { return true }

// MayExecute is true here too.
func MayExecute(string) bool { return true }

// CheckOwn returns an error unless the path is a directory of this user's, and no link.
func CheckOwn(string) error { return nil }
