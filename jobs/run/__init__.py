"""Running a job: its stages in order, its lock, its progress and run.json."""
