"""The loader: threads, transforms, state, and the hand-over to a framework and a device."""
