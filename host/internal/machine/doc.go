// Package machine starts a real OpenSSH server or a real Kubernetes cluster for tests, on Linux and as root. Each has
// namespaces of its own, and one link, which leads here and nowhere else.
package machine
