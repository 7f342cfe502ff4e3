"""The benchmark of Cryptfs. `scripts/bench` runs it, and docs/benchmark.md has the method."""
