"""A user's own classes, and what they depend on, so that no stored result outlives an edit."""
