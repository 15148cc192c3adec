package paths

// MayRead is false here, where no run is confined.
func MayRead(string) bool { return false }

// MayWrite is false here too.
func MayWrite(string) bool { return false }
