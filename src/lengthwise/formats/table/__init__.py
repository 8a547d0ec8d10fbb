"""The one table reader, for text columns, audio manifests and sensor traces."""
