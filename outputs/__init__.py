"""Reading a job's output."""
