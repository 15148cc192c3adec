package relay

import "net"

// hasPending is never needed: Windows has no sandbox.
func hasPending(*net.TCPListener) bool { return false }
