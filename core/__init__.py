"""Records, tasks, the grid, protocols and the parquet store."""
