"""What every other folder shares: records, the grid, the engine protocol, settings and errors."""
