"""The banks' quality and utility, from run.json, and samples of their edits."""

from collections.abc import Mapping
from typing import Any, Literal

from rapidfuzz.distance import Levenshtein

from ...core.text import without_break_tags
from ...outputs.output import Output
from ..formatting import NONE, interval, points, signed
from ..markup import Entry, Table
from ..section import Section

Quality = Mapping[str, Any]
DiffPiece = tuple[Literal["same", "removed", "added", "skipped"], str]
_PAIRS = 5
_REJECTIONS_PER_REASON = 2
_REASONS = 12
_CONTEXT_WORDS = 14
_MOST_WORDS = 400
_COLUMNS = (
    "Attempted", "Accepted", "Yield", "Flip rate", "Consistent", "Distance", "Perplexity", "of originals",
)  # fmt: skip
_TRAINING_SETS = {
    "originals": "Originals",
    "with_counterfactuals": "With counterfactuals",
    "twice_originals": "Twice the originals",
}
_ROLES = {
    "model": "written by",
    "guide": "guided by",
    "judge": "judged by",
    "flip_judge": "flip rate by",
    "perplexity_model": "perplexity by",
}


class Banks(Section):
    title = "Banks"
    template = '{% include "banks.html.jinja" %}'

    def tables(self) -> dict[str, list[Table]]:
        return {"banks": bank_tables(self.output)}

    def sample(self, bank: str) -> tuple[list[Any], list[tuple[str, int, list[Any]]]]:
        """Random accepted rows; and the commonest reasons to reject, each with its count and random rows."""
        rows = self.output.counterfactuals(bank).sample(frac=1, random_state=0)
        is_accepted = rows["status"] == "accepted"
        reasons = rows["reason"].fillna("unknown")

        def edits(chosen: Any, count: int) -> list[dict[str, Any]]:
            records = rows[chosen].head(count).astype(object).fillna("").to_dict("records")  # pyright: ignore
            return [
                row | {"diff": word_diff(row["text"], row["counterfactual"] or row["text"])}
                for row in records
            ]

        rejected = [
            (str(reason), int(count), edits(~is_accepted & (reasons == reason), _REJECTIONS_PER_REASON))
            for reason, count in reasons[~is_accepted].value_counts().head(_REASONS).items()  # pyright: ignore
        ]
        return edits(is_accepted, _PAIRS), rejected


def word_diff(original: str, edited: str) -> list[DiffPiece]:
    """Compares two texts word by word, leaving out the middle of long runs."""
    before, after = without_break_tags(original).split(), without_break_tags(edited).split()
    pieces: list[DiffPiece] = []
    for tag, start, stop, edited_start, edited_stop in Levenshtein.opcodes(before, after).as_list():
        if tag == "equal":
            pieces += _abridged("same", before[start:stop], _CONTEXT_WORDS)
        else:
            pieces += _abridged("removed", before[start:stop], _MOST_WORDS)
            pieces += _abridged("added", after[edited_start:edited_stop], _MOST_WORDS)
    return pieces


def _abridged(kind: Literal["same", "removed", "added"], words: list[str], keep: int) -> list[DiffPiece]:
    if len(words) <= 3 * keep:
        return [(kind, " ".join(words))] if words else []
    skipped = f"[{len(words) - 2 * keep} words]"
    return [(kind, " ".join(words[:keep])), ("skipped", skipped), (kind, " ".join(words[-keep:]))]


def bank_tables(output: Output) -> list[Table]:
    banks: Mapping[str, Quality] = output.run["banks"]
    if not banks:
        return []
    credits = " ".join(_credits(name, bank) for name, bank in banks.items())
    is_measured = all(bank.get("flip_rate") is not None for bank in banks.values())
    hint = "" if is_measured else "Flip rate, consistent and perplexity need the bank's key `measure`. "
    quality = Table(
        "Bank quality",
        "Yield, flip rate and consistent are percent of attempted rows. An edit is consistent if no single "
        "sentence of it gets the old label with probability 0.9 or more. Distance (word edits over the "
        "original's length) and perplexity are of accepted rows. Flip rate alone rewards rewriting "
        "everything. " + hint + credits,
        ["Bank", "Rows", *_COLUMNS],
        [_rows(name, bank) for name, bank in banks.items()],
        names=2,
    )
    utility = Table(
        "Bank utility",
        "Accuracy of TF-IDF and logistic regression, trained on the pairs' originals, on those with their "
        "counterfactuals, and on twice as many originals. Gain is the second less the third, with its 95% "
        "interval over the target's rows. Beside people's pairs, both banks give equally many.",
        ["Bank", "Source → target", "Pairs", *_TRAINING_SETS.values(), "Gain"],
        [rows for name, bank in banks.items() if (rows := _utility_rows(name, bank))],
        names=2,
    )
    return [quality, utility] if utility.blocks else [quality]


def _rows(name: str, bank: Quality) -> list[list[Entry]]:
    """A row for the whole bank, then one for each subset of it."""
    seen = ", ".join(bank.get("judge_trained_on", ()))
    title = Entry(name, warnings={"judge": f"its judge was trained on {seen}"} if seen else {})
    parts = {}
    for key, form in (("by_source", "from {}"), ("by_label", "{} originals"), ("by_length", "{} words")):
        if len(bank.get(key, ())) > 1:
            parts |= {form.format(group): quality for group, quality in bank[key].items()}
    beside = bank.get("beside_human")
    if beside and beside["generated"]["attempted"]:
        parts[f"those also in {beside['bank']}"] = beside["generated"]
        parts[f"{beside['bank']} on the same"] = beside["human"]
    elif beside:
        parts[f"{beside['bank']} on other originals"] = beside["human"]
    rest = [[Entry(""), Entry(part), *_quality_entries(quality)] for part, quality in parts.items()]
    return [[title, Entry("all"), *_quality_entries(bank)], *rest]


def _quality_entries(quality: Quality) -> list[Entry]:
    def shown(key: str, form: str) -> str:
        return NONE if quality.get(key) is None else format(quality[key], form)

    texts = [shown("attempted", ","), shown("accepted", ","), points(quality.get("yield"))]
    texts += [points(quality.get("flip_rate")), points(quality.get("consistency")), shown("distance", ".2f")]
    return [*map(Entry, [*texts, shown("perplexity", ".1f"), shown("original_perplexity", ".1f")])]


def _utility_rows(name: str, bank: Quality) -> list[list[Entry]]:
    parts = [(name, bank)]
    if beside := bank.get("beside_human"):
        if beside["generated"].get("utility") != bank.get("utility"):
            parts.append((f"{name}, beside {beside['bank']}", beside["generated"]))
        parts.append((f"{beside['bank']}, beside {name}", beside["human"]))
    return [
        [Entry("" if row else title), *_utility_entries(found)]
        for title, part in parts
        for row, found in enumerate(part.get("utility", ()))
    ]


def _utility_entries(found: Quality) -> list[Entry]:
    texts = [f"{found['source']} → {found['target']}", f"{found['pairs']:,}"]
    texts += [points(found[key]) for key in _TRAINING_SETS]
    low = max(found["gain"] - found["gain_margin"], -1.0)
    high = min(found["gain"] + found["gain_margin"], 1.0)
    return [*map(Entry, texts), Entry(signed(found["gain"]), interval(low, high, signed))]


def _credits(name: str, bank: Quality) -> str:
    """Says who wrote a bank, and which models judged it."""
    authors = [
        f"{group['rows']:,} by {group['written_by'] or group['method'] or group['author']}"
        + (
            f" ({group['reviewed']:,} reviewed, {group['corrected']:,} corrected)"
            if group["reviewed"]
            else ""
        )
        for group in bank.get("authors", ())
    ]
    roles = [f"{role} {bank[key]}" for key, role in _ROLES.items() if bank.get(key)]
    return f"{name}: {', '.join([bank['method'], *authors, *roles])}."
