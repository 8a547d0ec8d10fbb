"""Columns as flat values plus offsets, their vocabularies, and views of their rows."""
