"""The data sets that a job may name with one word."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SENTIMENT = {"0": "Negative", "1": "Positive"}
NLI = {"0": "entailment", "1": "neutral", "2": "contradiction"}
_WITHOUT_NEUTRAL = {"0": "Negative", "1": None, "2": "Positive"}
_THREE_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class HubDataset:
    """A data set's public home on the Hugging Face hub."""

    id: str
    config: str | None = None
    labels: Mapping[str, str | None] | None = None
    """What the hub's numbers mean, where that differs from a local copy."""
    splits: Mapping[str, str] = field(default_factory=dict)
    """The hub's name for a split, where that differs."""


@dataclass(frozen=True)
class KnownDataset:
    credit: str
    splits: tuple[str, ...]
    hub: HubDataset | None = None
    labels: Mapping[str, str | None] = field(default_factory=lambda: SENTIMENT)
    test_split: str = "test"


KNOWN_DATASETS = {
    "imdb": KnownDataset("Maas et al. (2011)", ("train", "test"), HubDataset("stanfordnlp/imdb")),
    "sst2": KnownDataset("Socher et al. (2013)", _THREE_SPLITS, HubDataset("SetFit/sst2")),
    "mr": KnownDataset(
        "Pang and Lee (2005)", _THREE_SPLITS, HubDataset("cornell-movie-review-data/rotten_tomatoes")
    ),
    "cr": KnownDataset("Hu and Liu (2004)", ("train", "test"), HubDataset("SetFit/CR")),
    "tweets": KnownDataset(
        "Rosenthal et al. (2017), Barbieri et al. (2020); under Twitter's terms",
        _THREE_SPLITS,
        HubDataset("cardiffnlp/tweet_eval", "sentiment", _WITHOUT_NEUTRAL),
    ),
    "fpb": KnownDataset(
        "Malo et al. (2014); CC BY-NC-SA 3.0",
        ("test",),
        HubDataset("takala/financial_phrasebank", "sentences_allagree", _WITHOUT_NEUTRAL, {"test": "train"}),
    ),
    "amazon": KnownDataset("Kotzias et al. (2015)", ("test",)),
    "imdb-contrast": KnownDataset("Gardner et al. (2020)", ("test",)),
    "mnli": KnownDataset(
        "Williams, Nangia and Bowman (2018)",
        ("train", "validation_matched", "validation_mismatched"),
        HubDataset("nyu-mll/multi_nli"),
        NLI,
        test_split="validation_matched",
    ),
    "cad-imdb": KnownDataset("Kaushik, Hovy and Lipton (2020); Apache-2.0", ("train", "dev", "test")),
    "cad-snli": KnownDataset(
        "Kaushik, Hovy and Lipton (2020), Apache-2.0; from SNLI, Bowman et al. (2015)",
        ("train", "dev", "test"),
        labels=NLI,
    ),
    "table-cr": KnownDataset("Hu and Liu (2004), as split by Lu et al. (2022)", ("train", "test")),
    "table-subj": KnownDataset(
        "Pang and Lee (2004), as split by Lu et al. (2022)",
        ("train", "test"),
        labels={"0": "subjective", "1": "objective"},
    ),
}

_GITHUB = "https://raw.githubusercontent.com"
_CAD = f"{_GITHUB}/acmi-lab/counterfactually-augmented-data/6f232a1d2a11462a30ce08fb4825b734ab30828e"
_CONTRAST_SETS = f"{_GITHUB}/allenai/contrast-sets/9d0ce57bfc43aee75264ca6ed5306a9ccc722374"
_ORDERED_PROMPT = f"{_GITHUB}/yaolu/ordered-prompt/25540ddffb452a316028142cb1ce439ed7ffe74a"
_CAD_IMDB = {
    "train_paired.tsv": "7ac50ca3d70890f80e11ee59955cdbfc43f26b5078d0603717817ab224d2af18",
    "dev_paired.tsv": "4c2d8a70cbce23eba27fb1f0bb5043cf044811912435cf8d10c3ea6fc7a51363",
    "test_paired.tsv": "9534b20850205c59015b313983cae7afb31c54c04ffcbd19cea7f1bce5011275",
}
_CAD_SNLI = {
    "original/train.tsv": "016b1657b1c0eb89e163aa194e5e2da6ca890fd6e97ee42c33de914e7e0a7ce6",
    "original/dev.tsv": "27ef042f87b7181c79609b56734caed8fb9c09ba2627d0fe876f7248141fdff7",
    "original/test.tsv": "07154b31ea7cf1bb0ac33e37bec143b928edbf2c964a73988973e5c0fe039b07",
    "revised_hypothesis/train.tsv": "f2ce2d504263308d316b8c7cc17a101291f2aba11fcd55cf402299172508821b",
    "revised_hypothesis/dev.tsv": "9111cba776aa125900e8c2bae73db86540398d735cfcf7f9f15d49bb5ec20d31",
    "revised_hypothesis/test.tsv": "eff28a3c8c4a99150a81b36ad1c4840a9ea91ad0f488e514b1c143d12a4032b5",
    "revised_premise/train.tsv": "8d5875ce955c7f0f6a6e631c19feb2ca2cfdeb73042c8f507debcf0eb4e5947d",
    "revised_premise/dev.tsv": "71574ca354961e571c6d7008cbe1eabcc1c1e955a926db6d11a1cb9657cf5033",
    "revised_premise/test.tsv": "808f4689dcfe71da62bc9395260fe45dd6f3771f0d867783dff913cb8d2fe7aa",
}
FILES: dict[tuple[str, str], tuple[str, str | None]] = {
    **{("cad-imdb", f): (f"{_CAD}/sentiment/combined/paired/{f}", sha) for f, sha in _CAD_IMDB.items()},
    **{("cad-snli", f): (f"{_CAD}/NLI/{f}", sha) for f, sha in _CAD_SNLI.items()},
    ("imdb-contrast", "test.parquet"): (f"{_CONTRAST_SETS}/IMDb/data/test_contrast.tsv", None),
    **{
        (f"table-{name}", f"{split}.parquet"): (f"{_ORDERED_PROMPT}/data/{name}/{file}.jsonl", None)
        for name in ("cr", "subj")
        for split, file in (("train", "train"), ("test", "dev_subsample"))
    },
}
"""The address and SHA-256 of each file to download, for data sets that are not on the hub."""


def credit(name: str) -> str | None:
    """Returns whom to cite for a known data set, with its licence where one is stated."""
    return KNOWN_DATASETS[name].credit if name in KNOWN_DATASETS else None
