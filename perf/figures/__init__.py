"""Turns the output of unfrag_peers and unfrag_bench into the figures of docs/performance.md."""
