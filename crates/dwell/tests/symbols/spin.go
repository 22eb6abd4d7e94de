// Spins in a leaf without a frame, under callers that have one.
package main

//go:noinline
func leaf(sum int) int {
	for count := 0; count < 1000000; count++ {
		sum = sum*31 + count
	}
	return sum
}

//go:noinline
func middle(sum int) int {
	return leaf(sum) + 1
}

func main() {
	sum := 0
	for round := 0; round < 300; round++ {
		sum = middle(sum)
	}
}
