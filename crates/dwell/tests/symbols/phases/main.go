// Runs through each way in which Go makes or crosses a stack. With an argument it goes on for ever.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"

	"phases/assembly"
)

// Prints the callers of its caller as Go knows them: NAME, then FUNCTION FILE:LINE for each.
func describe(name string) {
	var addresses [32]uintptr
	frames := runtime.CallersFrames(addresses[:runtime.Callers(3, addresses[:])])
	print("stack ", name)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		print("|", frame.Function, " ", frame.File, ":", frame.Line)
	}
	println()
}

var sum int

//go:noinline
func spin(isFirst bool) {
	if isFirst {
		describe("main.spin")
	}
	for count := 0; count < 100000; count++ {
		sum = sum*31 + count
	}
}

type counter struct{ turns int }

func (it *counter) inner() {
	spin(it.turns == 0)
}

func (it *counter) médian() {
	it.inner()
}

var calls counter

//go:noinline
func inlines() {
	calls.médian()
	calls.turns++
}

//go:noinline
func assembles() {
	assembly.Bare()
	assembly.ClobbersFramePointer()
}

//go:noinline
func collects() {
	var addresses [32]uintptr
	for count := 0; count < 100; count++ {
		runtime.Callers(0, addresses[:])
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

//go:noinline
func grow(done chan int) {
	done <- descend(200)
}

//go:noinline
func grows() {
	done := make(chan int)
	go grow(done)
	<-done
}

//go:noinline
func readsClock() {
	for start := time.Now(); time.Since(start) < 100*time.Microsecond; {
		time.Now()
	}
}

//go:noinline
func nap() {
	for left := syscall.NsecToTimespec(50e6); syscall.Nanosleep(&left, &left) != nil; {
	}
}

//go:noinline
func feed(descriptor int) {
	nap()
	syscall.Write(descriptor, []byte{1})
}

//go:noinline
func drains() {
	var ends [2]int
	syscall.Pipe(ends[:])
	go feed(ends[1])
	syscall.Read(ends[0], []byte{0})
	syscall.Close(ends[0])
	syscall.Close(ends[1])
}

var phases = []func(){inlines, assembles, collects, grows, readsClock}

func cpuTime() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	for isFirst := true; isFirst || len(os.Args) > 1; isFirst = false {
		for _, phase := range phases {
			for end := cpuTime() + 80e6; cpuTime() < end; {
				phase()
			}
		}
		drains()
		println("round")
	}
}
