"""Timings beside other runtimes. `make bench` runs them; `docs/performance.md` has the method."""
