"""Audio that stays in its own format, and is decoded when its rows are fetched."""
