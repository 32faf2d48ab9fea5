"""Writes an exported data set's card, from run.json alone, so that a user's method need not be importable."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from ...core.formatting import counted
from ...data import credit
from ...data.spec import DataSpec
from ..correcting.authorship import AUTHORS, Authorship, author_counts, public

Run = Mapping[str, Any]
Figures = Mapping[str, Any]
DATA_FILE = "data/train.parquet"
_MEASURES = {
    "attempted": "Examples attempted",
    "accepted": "Pairs accepted",
    "yield": "Share accepted",
    "distance": "Mean word edit distance over the original's length",
    "only_adds": "Share of edits that only add to the original",
    "flip_rate": "Flip rate, with rejected rows counted as not flipped",
    "consistency": "Consistency: share accepted, with no sentence given the old label at 0.9 or more",
    "flip_rows": "Rows on which the judge measured",
    "perplexity": "Mean perplexity of the edits",
    "original_perplexity": "Mean perplexity of their originals",
}
_UTILITY = {
    "source": "Source",
    "target": "Target",
    "pairs": "Pairs",
    "originals": "Originals",
    "with_counterfactuals": "With counterfactuals",
    "twice_originals": "Twice the originals",
}
_ROLES = {
    "model": "Wrote the edits",
    "guide": "Guided the edits",
    "judge": "Filtered the edits",
    "fluency": "Scored the candidates' fluency",
    "flip_judge": "Measured the flip rate and consistency",
    "perplexity_model": "Measured the perplexity",
}


def card(run: Run, bank: str, rows: Sequence[Authorship], rejected: int) -> str:
    """Writes the card. `rows` says who wrote each exported row, and `rejected` counts the rejected ones."""
    summary = run["banks"][bank]
    spec = run["job"]["counterfactuals"][bank]
    version = f", version {summary['method_version']}" if summary.get("method_version") else ""
    models = [
        (role, summary[key], _revision(run, summary[key])) for key, role in _ROLES.items() if summary.get(key)
    ]
    measures = [(title, summary[key]) for key, title in _measures_in(summary).items()]
    sections = [
        f"---\n{yaml.safe_dump(_header(bank, rows), sort_keys=False)}---",
        f"# Counterfactual pairs: {bank}",
        f"{counted(len(rows), 'row')} for {run['job']['task']['name']}, each an example and an edit of it "
        f"with another label. Method: `{spec['method']}`{version}, in contrast-icl "
        f"{run['versions'].get('contrast-icl', '')}.",
        _rejected_warning(rejected),
        _origin(rows, is_read=bool(spec["data"])),
        _authors(rows) if spec["data"] else "",
        "## Source\n\n" + "\n".join(f"- {_credited(name)}" for name in _sources(run, bank, rows)),
        "The source's terms also apply to these texts. Check them before you publish.",
        _table("Models", ("Role", "Model", "Revision"), models),
        _table("Measures", ("Measure", "Value"), measures),
        _beside_human(run, summary),
        _utility(summary),
        _table("Rejections", ("Reason", "Rows"), [*summary["reasons"].items()]),
        "" if spec["data"] else f"## Settings\n\n```yaml\n{_settings(spec)}```",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _header(bank: str, rows: Sequence[Authorship]) -> dict[str, Any]:
    authors = {row.author for row in rows}
    is_synthetic = bool(authors & {"model", "program"})
    is_corrected = any(row.corrected for row in rows)
    tags = {"model-generated": "model" in authors, "synthetic": is_synthetic, "corrected": is_corrected}
    creators = ["machine-generated"]
    if is_corrected or authors - {"model", "program"}:
        creators.append("other")  # Of the hub's terms, this claims nothing about who the people were.
    return {
        "pretty_name": f"Counterfactual pairs: {bank}",
        "task_categories": ["text-classification"],
        "tags": ["counterfactuals", "contrast-icl", *(tag for tag, applies in tags.items() if applies)],
        **({"annotations_creators": creators} if is_synthetic else {}),
        "configs": [{"config_name": "default", "data_files": [{"split": "train", "path": DATA_FILE}]}],
    }


def _rejected_warning(rejected: int) -> str:
    if not rejected:
        return ""
    return (
        f"**This includes {counted(rejected, 'rejected row')},** in which the edit may be wrong or missing. "
        "Use only the rows whose `status` is `accepted`."
    )


def _measures_in(figures: Figures) -> dict[str, str]:
    """Returns the title of each measure that was taken."""
    taken = {**figures, "flip_rows": figures.get("flip_rows") or None}
    return {key: title for key, title in _MEASURES.items() if taken.get(key) is not None}


def _origin(rows: Sequence[Authorship], is_read: bool) -> str:
    """Says in a few sentences who wrote the edits, and how many were reviewed."""
    counts = {author: count for author in AUTHORS if (count := sum(row.author == author for row in rows))}
    corrected = sum(row.corrected for row in rows)
    reviewed = sum(row.reviewed for row in rows)
    if [*counts] == ["person"]:
        origin = "People wrote the counterfactuals, according to the job and the data that it read."
    elif [*counts] == ["unknown"]:
        origin = "The counterfactuals were read from a file that does not say who wrote them."
    elif len(counts) > 1 or corrected:
        shares = ", ".join(f"{AUTHORS[author]} wrote {count:,}" for author, count in counts.items())
        origin = f"**The counterfactuals are of mixed authorship:** {shares}"
        origin += "." if len(counts) > 1 else ", and some were corrected later."
    elif "model" in counts:
        origin = "**The counterfactuals are model-generated.**"
    else:
        origin = "**A program made the counterfactuals.** It had no model write any text."
    if not is_read:
        return f"{origin} Their labels are the ones that were asked for, and no person checked them."
    if reviewed:
        return f"{origin} Rows reviewed since: {reviewed:,}. Of those, corrected: {corrected:,}."
    return origin if [*counts] == ["person"] else f"{origin} No row is marked as reviewed."


def _authors(rows: Sequence[Authorship]) -> str:
    columns = ("Author", "Written by", "Method", "Chosen by", "Rows", "Reviewed", "Corrected")
    return _table("Authors", columns, [[*group.values()] for group in author_counts(rows)])


def _sources(run: Run, bank: str, rows: Sequence[Authorship]) -> list[str]:
    """Names the data that the originals came from, and any known data set of people's edits."""
    data = run["job"]["counterfactuals"][bank]["data"]
    names = {DataSpec.model_validate(source).title: source["name"] for source in run["job"]["sources"]}
    if not data:
        return [*names.values()]
    in_file = run.get("data", {}).get("pairs", {}).get(bank, {}).get("sources", ())
    known = [row.written_by for row in rows if row.written_by and credit(row.written_by)]
    return [*dict.fromkeys([*(names.get(title, title) for title in in_file), *known] or [data["name"]])]


def _beside_human(run: Run, summary: Figures) -> str:
    if not (beside := summary.get("beside_human")):
        return ""
    is_same = bool(beside["generated"]["attempted"])
    own = beside["generated"] if is_same else summary
    human = beside["human"]
    rows = [(title, own.get(key), human[key]) for key, title in _measures_in(human).items()]
    name = run["job"]["counterfactuals"][beside["bank"]]["data"]["name"]
    return _table(
        "Beside people's pairs",
        ("Measure", "These pairs", "People's"),
        rows,
        f"People's pairs are from {_credited(name) if credit(name) else public(name)}. They have "
        + ("some of the same originals, and both columns are for those." if is_same else "other originals."),
    )


def _utility(summary: Figures) -> str:
    parts = {"These pairs": summary}
    if beside := summary.get("beside_human"):
        if beside["generated"].get("utility") != summary.get("utility"):
            parts["These, as many as people's"] = beside["generated"]
        parts["People's"] = beside["human"]
    return _table(
        "Utility",
        ("Bank", *_UTILITY.values()),
        [
            (title, *(found[key] for key in _UTILITY))
            for title, part in parts.items()
            for found in part.get("utility", ())
        ],
        "Accuracy on each target of TF-IDF and logistic regression, trained on the pairs' originals, on "
        "those with their counterfactuals, and on twice as many originals.",
    )


def _credited(name: str) -> str:
    return f"{name}: {credit(name)}" if credit(name) else f"{_text(name)}: add its authors and licence here"


def _revision(run: Run, label: str) -> str:
    return run["models"].get(label, {}).get("revision") or "not reported by its server"


def _settings(spec: Mapping[str, Any]) -> str:
    """Lists the bank's settings, without the models' entries, which may hold a private server's address."""
    private = {"model", "judge", "guide", "fluency", "measure", "data", "source"}
    shown = {key: value for key, value in spec.items() if key not in private}
    if pairs := spec.get("examples_from"):
        shown["examples_from"] = pairs["name"] if credit(pairs["name"]) else public(pairs["name"])
    shown["options"] = {
        key: public(value) if isinstance(value, str) else value
        for key, value in spec.get("options", {}).items()
    } or None
    return yaml.safe_dump(_without_none(shown), sort_keys=False)


def _without_none(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_none(item) for key, item in value.items() if item is not None}


def _table(title: str, columns: Sequence[str], rows: Sequence[Iterable[Any]], lead: str = "") -> str:
    lines = [columns, ["---"] * len(columns), *(map(_text, row) for row in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, (f"## {title}", lead, table))) if rows else ""


def _text(value: Any) -> str:
    """Keeps a value from an imported file on one line, and from being read as a cell, a tag or a link."""
    text = "" if value is None else " ".join(public(str(value)).split())
    return "".join(f"\\{character}" if character in "\\|<[" else character for character in text)
