"""One folder for each format, with its reading and writing; and the runner and table reader that they share."""
