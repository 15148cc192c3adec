package adapterdir

// ShareRuns has nothing to do on Windows.
func (Dir) ShareRuns() error { return nil }
