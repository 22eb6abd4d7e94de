"""Times dwell beside stock perf. Run it with `make bench`."""
