"""What a user's class depends on, so that no stored result outlives an edit."""
