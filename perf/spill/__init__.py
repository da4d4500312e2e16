"""Counts the bytes that spilling moves, on the simulator."""
