package cli

// hasUnreadInput cannot look into a pipe here.
func hasUnreadInput() bool { return false }
