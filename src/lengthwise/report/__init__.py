"""What the command shows: a store, plans side by side, and the demo."""
