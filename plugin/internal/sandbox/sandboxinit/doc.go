// Package sandboxinit is the first process of a namespace sandbox. It builds what it can before a command is known, serves
// one command, and reaps all that the command starts. When it ends, the kernel kills whatever is left.
package sandboxinit
