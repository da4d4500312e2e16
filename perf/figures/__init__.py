"""Turns the output of the comparisons and benchmarks into the figures of the README and docs/."""
