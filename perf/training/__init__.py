"""Real models on unfrag and on its rivals. See docs/gpu.md."""
