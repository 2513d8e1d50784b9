"""The figures in docs/performance.md. `make bench` runs them all."""
