"""Loads data sets: known names, hub ids and users' files."""

from . import pairs
from .advice import with_advice
from .load import load_dataset
from .sampling import sample_examples
from .sources.known import credit
from .sources.resolve import local_path

read_pairs = with_advice(pairs.read_pairs)

__all__ = ["credit", "load_dataset", "local_path", "read_pairs", "sample_examples"]
