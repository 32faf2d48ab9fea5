"""An output folder: the store of finished work, and the published files."""
