"""Job files: their keys, overrides and checks, and the cells and models that they name."""
