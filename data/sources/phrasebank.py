"""Loads Financial PhraseBank from its zip, since `datasets` no longer runs the repository's script."""

import io
import zipfile
from typing import Any

REPOSITORY = "takala/financial_phrasebank"
_ARCHIVE = "data/FinancialPhraseBank-v1.0.zip"
_MEMBERS = {
    f"sentences_{share.lower()}agree": f"FinancialPhraseBank-v1.0/Sentences_{share}Agree.txt"
    for share in ("All", "75", "66", "50")
}


def load_phrasebank(config: str | None, revision: str | None) -> Any:
    """Returns a `DatasetDict` with the split, columns and classes that the repository's script gave."""
    import datasets
    from huggingface_hub import hf_hub_download

    if config not in _MEMBERS:
        raise ValueError(f"`config` must be one of {', '.join(_MEMBERS)}.")
    path = hf_hub_download(REPOSITORY, _ARCHIVE, repo_type="dataset", revision=revision)
    with zipfile.ZipFile(path) as archive, archive.open(_MEMBERS[config]) as member:
        lines = io.TextIOWrapper(member, encoding="iso-8859-1")
        rows = [line.strip().rsplit("@", 1) for line in lines if line.strip()]
    classes = datasets.ClassLabel(names=["negative", "neutral", "positive"])
    features = datasets.Features({"sentence": datasets.Value("string"), "label": classes})
    columns = {"sentence": [text for text, _ in rows], "label": [classes.str2int(word) for _, word in rows]}
    return datasets.DatasetDict({"train": datasets.Dataset.from_dict(columns, features)})
