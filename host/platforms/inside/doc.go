// Package inside has the tests that package platforms runs on each platform. They need nothing there but a shell.
package inside
