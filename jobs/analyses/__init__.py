"""Running the paper's two analyses on a job's output."""
