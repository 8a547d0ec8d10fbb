"""Datasets out to the formats of other tools."""
