"""Sensor recordings: find their files, read each into streams, and align those on one clock."""
