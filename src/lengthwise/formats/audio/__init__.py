"""Speech corpora as they are downloaded: find the clips, decode them, and store samples or features."""
