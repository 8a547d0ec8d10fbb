"""What an item is (a row, a position, a window, a piece of a pack), and the kernels that fill a batch."""
