"""From lengths, a seed and an epoch to the items of each batch, for all ranks. No values are read."""
