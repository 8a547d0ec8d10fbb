"""Files to columns. Each reader cuts its input into tasks, and the runner turns them into a dataset."""
