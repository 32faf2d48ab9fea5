"""Reads the data of tasks whose rows have answers of their own: multiple-choice and free-form."""
