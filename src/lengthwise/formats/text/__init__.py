"""Lines of text, files that are aligned by line, and text columns of tables."""
