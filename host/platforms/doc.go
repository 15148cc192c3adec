// Package platforms runs the real binaries on other kernels, under QEMU, and the Windows build under Wine. Run it with
// make platforms. Package inside has the tests that run there.
package platforms
