"""Schedules that plan one group of a store's blocks at a time, so that time and memory do not grow with the store."""
