"""From predictions to numbers. Nothing here formats or draws."""
