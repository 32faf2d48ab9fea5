"""From a user's file or folder to a table of texts."""
