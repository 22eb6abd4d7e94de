// Blocks a thread in a system call below known functions, while the runtime's own threads idle.
package main

import (
	"syscall"
	"time"
)

//go:noinline
func rest() {
	for i := 0; i < 30; i++ {
		pause := syscall.NsecToTimespec(int64(10 * time.Millisecond))
		for syscall.Nanosleep(&pause, &pause) != nil {
		}
	}
}

//go:noinline
func serve() {
	rest()
}

func main() {
	serve()
	time.Sleep(100 * time.Millisecond)
}
