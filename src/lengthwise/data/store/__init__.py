"""A dataset on disk: uncompressed Arrow IPC shards and one JSON manifest."""
