"""The names of stored results: a hash of all that determines one, with the version of the code that makes it.

Raise a version whenever the same inputs would give another result. Old results are then computed again.
Each selector, generation method and engine has a version of its own as well.
"""

from ..core.hashing import digest

VERSIONS = {
    "tries": 1,  # Asking for an edit and reading the reply, whatever the method.
    "verdicts": 1,
    "perplexities": 1,
    "utility": 1,
    "tfidf": 1,  # Raise it with `utility` when their model changes.
    "replies": 1,  # Of a server.
    "embeddings": 1,
    "leaks": 3,  # A selection is named after its bans, so only those whose bans change are renamed.
    "words": 1,
    "selections": 1,  # Pairing, ordering and bans, whatever the selector.
    "predictions": 1,  # Writing, fitting and tokenising prompts, and scoring labels.
    "calibrations": 1,  # The same, and the mean over content-free queries. Raise it with `predictions`.
    "saliency": 1,
    "instructions": 1,
    "instruction-verdicts": 1,
    "results": 12,  # The statistics and the report.
    # These hold a step's input as it is.
    "texts": 1,
    "analysis-inputs": 1,
}


def shard_name(kind: str, *determinants: object) -> str:
    """The name of the shard that these JSON values and settings determine."""
    return f"{kind}/{digest(kind, *determinants, *versioned(VERSIONS[kind]))}"


def versioned(version: int) -> tuple[dict[str, int], ...]:
    """What a version adds to a key. The first adds nothing, so keys of format 1 are keys of version 1."""
    return () if version == 1 else ({"version": version},)
