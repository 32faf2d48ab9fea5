"""Models that read a text without continuing it: classifiers and embedders."""
