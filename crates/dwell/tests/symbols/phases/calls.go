package main

// void c_spins(void);
// void c_calls_back(void);
// void c_naps(void);
import "C"

//go:noinline
func callsC() {
	C.c_spins()
}

//go:noinline
func napsInC() {
	C.c_naps()
}

//go:noinline
func callBack(done chan int) {
	C.c_calls_back()
	done <- 0
}

// On a new goroutine, whose stack has to move during the callback.
//
//go:noinline
func isCalledBack() {
	done := make(chan int)
	go callBack(done)
	<-done
}

//export calledBack
func calledBack() {
	descend(2000)
	for count := 0; count < 10; count++ {
		assembles()
	}
}

func init() {
	phases = append(phases, callsC, isCalledBack, func() {
		napsInC()
		for count := 0; count < 100; count++ {
			callsC()
		}
	})
}
