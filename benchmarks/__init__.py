"""Time lengthwise beside the fastest other ways. See docs/benchmarks.md."""
