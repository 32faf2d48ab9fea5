"""Generation methods as a user would write them, and classes that are none."""

from contrast_icl import Attempt, GenerationMethod, MethodOptions, TokenEstimate


class WordSwap(GenerationMethod):
    """Swaps words by a table, and asks no model. It gets a text with LATE right only on a retry."""

    class Options(MethodOptions):
        swaps: dict[str, str] = {"good": "bad", "bad": "good"}

    def write(self, edits, models):
        return [Attempt(self.swapped(edit)) for edit in edits]

    def swapped(self, edit):
        words = [word for word in edit.example.text.split() if "SILENT" not in edit.example.text]
        swaps = {} if "LATE" in words and not edit.number else self.options.swaps
        return " ".join(swaps.get(word, word) for word in words)

    def estimate(self, text):
        return TokenEstimate(requests=0, read=0, written=7)


class Listed(GenerationMethod):
    """Offers the listed texts in turn."""

    class Options(MethodOptions):
        texts: list[str] = []

    def write(self, edits, models):
        return [Attempt(self.options.texts[edit.number], tokens=1) for edit in edits]


class Unaccounted(GenerationMethod):
    """Has the model write, and passes on neither its reply nor its tokens."""

    version = 3

    def write(self, edits, models):
        questions = [f"text: {edit.example.text}. Generate, label {edit.example.label}" for edit in edits]
        return [Attempt(attempt.text) for attempt in self.rewrite(edits, questions, models.writer)]


class Unfinished(GenerationMethod):
    pass


class OtherArguments(GenerationMethod):
    def write(self, edits):
        return []


class PlainOptions(WordSwap):
    class Options:
        pass


class ReturnsTexts(GenerationMethod):
    def write(self, edits, models):
        return [edit.example.text for edit in edits]
