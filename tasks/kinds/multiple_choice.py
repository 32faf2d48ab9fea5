"""Multiple choice: each row has options of its own, and its label is the right one's letter."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from operator import truediv
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.engine import Score
from ...core.records import Example, option_index, option_letter
from ..calibrations import NO_LABEL, as_matrix, label_indices
from ..grading import grading_key, with_columns
from ..measures import CellMetrics, calibration_error, fit_metrics, is_equal, label_mass, scoring_counts
from ..prompt import Fitted
from .scored import Scored


class MultipleChoice(Scored):
    keys = ("choices",)
    data_keys = ("choices", "labels_are")
    reader = "options"
    holds_lists = True
    offers = ("labels",)
    # That is the best option by log-probability per character.
    schema = Scored.schema.append(pa.field("prediction_length", pa.string()))
    shown_calibration = "length"

    @property
    def lists_options(self) -> bool:
        """Whether prompts list the options under letters, so that the letter is the answer."""
        return "{choices}" in self.task.template

    @property
    def _scores_texts(self) -> bool:
        """Whether each option's own text is scored, so that a long one is at a disadvantage."""
        return not self.lists_options and self.task.scoring == "direct"

    def check(self) -> None:
        if "choices" in self.task.fields:
            raise ValueError("`choices` is no field: name the options' column under the key `choices`.")
        if self.task.scoring == "channel" and self.lists_options:
            raise ValueError("channel scoring needs labels, or options that the template does not list.")

    def fault(self, example: Example) -> str | None:
        if len(example.options) < 2:
            return "has no options. Give an Example with two or more `options`."

    def labels(self, options: Sized) -> tuple[str, ...]:
        return tuple(map(option_letter, range(len(options))))

    def counted_labels(self, examples: Iterable[Example]) -> Sequence[str]:
        return sorted({example.label for example in examples})

    def described(self, example: Example) -> dict[str, list[str]]:
        return {"options": list(example.options)}

    @property
    def markers(self) -> tuple[str, ...]:
        return (*self.task.fields, "choices") if self.lists_options else self.task.fields

    def texts(self, example: Example) -> tuple[str, ...]:
        lines = (f"{option_letter(index)}. {text}" for index, text in enumerate(example.options))
        return (*example.fields, "\n".join(lines)) if self.lists_options else example.fields

    def answer(self, example: Example, label: str) -> str:
        return label if self.lists_options else self.task.shown(_option(example, label))

    def placeholder(self, text: str = "", options: Sequence[str] = ()) -> Example:
        return super().placeholder(text, options or ("a", "b"))

    def tokens_beyond_template(
        self, query: Example, count: Callable[[str], int], spare_beside: Callable[[Example], int]
    ) -> int:
        """Options bring their letters, or else only the longest counts."""
        return max(spare_beside(self.placeholder()) - spare_beside(query), 0)

    def never_shortened(self, query: Example) -> str:
        return f"{super().never_shortened(query)}, with the options {list(query.options)!s:.80},"

    @property
    def needs_logprobs(self) -> bool:
        return not self.lists_options

    def stored(self, query: Example, fitted: Fitted, said: Score) -> dict[str, Any]:
        row = super().stored(query, fitted, said)
        if not self._scores_texts or None in said.logprobs:
            return row | {"prediction_length": row["prediction"]}
        lengths = (len(text.lstrip(" ")) or 1 for text in self.continuations(query))
        scores = list(map(truediv, said.logprobs, lengths))
        return row | {"prediction_length": option_letter(scores.index(max(scores)))}

    def grading_key(self, queries: Iterable[Example]) -> str | None:
        if any(query.options.count(_option(query, query.label)) > 1 for query in queries):
            return grading_key(self.task)

    def graded(self, table: pa.Table, queries: Mapping[str, Example]) -> pa.Table:
        """Gives the right option's letter to each prediction that has that option's text."""
        asked = [queries[example_id] for example_id in table["example_id"].to_pylist()]

        def credited(letter: str | None, query: Example) -> str | None:
            return query.label if letter and _option(query, letter) == _option(query, query.label) else letter

        names = ("prediction", "prediction_length")
        columns = {name: list(map(credited, table[name].to_pylist(), asked)) for name in names}
        return with_columns(table, **columns)

    @property
    def note(self) -> str:
        return "Where options' texts are scored, length calibration divides each score by the text's length."

    def measure(self, table: pa.Table) -> CellMetrics:
        """Its letters count as labels only if the model was shown them."""
        options = table["logprobs"].combine_chunks().value_lengths().to_numpy()
        letters = [option_letter(index) for index in range(options.max())]
        truth, predicted, by_length = (
            label_indices(table[name], letters) for name in ("label", "prediction", "prediction_length")
        )
        logprobs = as_matrix(table["logprobs"], len(letters))
        correct = {"none": predicted == truth}
        said = {"none": predicted.astype(np.int16)}
        if self._scores_texts:
            correct["length"] = by_length == truth
            said["length"] = by_length.astype(np.int16)
        shown = list(enumerate(letters)) if self.lists_options else []
        metrics = {
            "n": len(table),
            "accuracy": float(correct["none"].mean()),
            "accuracy_length": float(np.mean(by_length == truth)),
            "chance": float(np.mean(1 / options)),
            "ece": calibration_error(logprobs, correct["none"]),
            **{f"share_{letter}": float(np.mean(predicted == index)) for index, letter in shown},
            "label_mass": label_mass(logprobs),
            **fit_metrics(table),
            **scoring_counts(table, (~np.isnan(logprobs)).sum(1) < options),
            "unanswered": int((predicted == NO_LABEL).sum()),
        }
        shares = {letter: float(np.mean(truth == index)) for index, letter in shown}
        failed = is_equal(table["scored_by"], "failed")
        return CellMetrics(metrics, correct, shares, failed, truth.astype(np.int16), said, chance=1 / options)


def _option(question: Example, letter: str) -> str:
    return question.options[option_index(letter)]
