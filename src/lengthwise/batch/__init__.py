"""From items to arrays: one gather, and the layouts that are presets of it."""
