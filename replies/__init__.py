"""Reads what a model wrote: its reasoning, its answer, and the label or value in that."""
