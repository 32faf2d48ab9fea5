"""The ready-made multiple-choice and free-form jobs, and their model-written quiz."""
