"""From a job file to its output."""
