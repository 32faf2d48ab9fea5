"""A task, and how each kind of task is written, asked and graded."""
