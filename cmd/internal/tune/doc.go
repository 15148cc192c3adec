// Package tune sets up the Go runtime of a serving process on Linux. On the path of a short run, waking further threads
// costs more than they give.
package tune
