"""Real nodes and real peers on loopback, for the tests and the benchmarks."""
