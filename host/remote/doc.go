// Package remote tests runs on other machines, against a real OpenSSH server and a real cluster. Run it with make
// targets.
package remote
