"""Columns and what they hold, datasets of them, and the store on disk."""
