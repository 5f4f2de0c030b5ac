"""Saving a job as it goes, and resuming it."""
