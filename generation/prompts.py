"""The parts of prompts that methods share: filling templates, reply formats and worked examples."""

from collections.abc import Mapping, Sequence

from ..tasks.kinds.base import MARKER
from ..tasks.task import BUILT_IN_TASKS, Task
from .attempts import Assignment

PROMPT_TOKENS = 100
"""A rough count of a request's tokens apart from the text."""

# Model-written.
_SENTIMENT = (
    ("The acting is wooden and the plot makes no sense.", "The acting is natural and the plot makes sense."),
    ("Don't waste your time on this one.", "Make time for this one."),
    ("I hated it, and I would never watch it again.", "I loved it, and I would gladly watch it again."),
    (
        "Sadly, the director fails to keep us interested in the two brothers.",
        "Happily, the director manages to keep us interested in the two brothers.",
    ),
    ("One of the worst I have seen in years, 2/10.", "One of the best I have seen in years, 9/10."),
    (
        "It isn't funny at all, just a mess that drags on.",
        "It is really funny, just a delight that flies by.",
    ),
    ("but Tom Reed is painfully miscast as the sheriff", "but Tom Reed is perfectly cast as the sheriff"),
    ("I was bored to tears", "I was moved to tears"),
    ("and there is no chemistry between the leads.", "and there is real chemistry between the leads."),
    (
        "If you like thrillers, avoid this junk at all costs!",
        "If you like thrillers, see this gem at all costs!",
    ),
    ("which has a lame script and cheap effects", "which has a clever script and stunning effects"),
    ("I can't recommend it to anyone.", "I can recommend it to anyone."),
)
_NLI_EXAMPLES = (
    ("A boy kicks a ball in a park.", "A boy is outdoors.", "A boy is with his team.", "A boy is asleep."),
    (
        "Two women carry boxes up a staircase.",
        "Two women are carrying things.",
        "Two sisters are carrying things.",
        "Two women are carrying nothing.",
    ),
    (
        "An old man reads a newspaper on a bus.",
        "The man is riding a bus.",
        "The man is riding a bus to work.",
        "The man is riding a horse.",
    ),
    ("A brown dog swims in a lake.", "The dog is wet.", "The dog is cold.", "The dog is dry."),
)


def is_sentiment(task: Task) -> bool:
    built_in = BUILT_IN_TASKS["sentiment"]["labels"]
    return len(task.fields) == 1 and {*map(str.casefold, task.labels)} == {*map(str.casefold, built_in)}


def built_in_examples(task: Task, pairs: Sequence[Sequence[str]] = _SENTIMENT) -> list[dict[str, str]]:
    """Returns examples for a sentiment task, each one short text under both labels."""
    if not is_sentiment(task):
        return []
    labels = sorted(task.labels, key=str.casefold)
    return [dict(zip(labels, texts, strict=True)) for texts in pairs]


def worked_examples(task: Task) -> Sequence[Mapping[str, str]]:
    """Returns the built-in examples for the task, if there are any.

    Each has the edited field under its labels, and any other fields under their names.
    """
    nli = BUILT_IN_TASKS["nli"]
    if (task.fields, task.labels, task.edit_index) == (nli["fields"], nli["labels"], 1):
        return [dict(zip(("premise", *task.labels), texts, strict=True)) for texts in _NLI_EXAMPLES]
    return built_in_examples(task)


def check_template(name: str, template: str, default: str) -> None:
    """Refuses a template whose markers do not fit the `default` that it replaces."""
    own = MARKER.findall(default)
    known = dict.fromkeys(["task", *own, "label", "target", "labels"])
    found = MARKER.findall(template)
    if "text" in own and "text" not in found:
        raise ValueError(f"the template `{name}` must hold {{text}}.")
    if unknown := [marker for marker in found if marker not in known]:
        listed = ", ".join(f"{{{marker}}}" for marker in known)
        raise ValueError(f"the template `{name}` has no marker {{{unknown[0]}}}. It takes {listed}.")


def fill(template: str, task: Task, assignment: Assignment, own: Mapping[str, str]) -> str:
    """Replaces the template's markers in one pass, so that braces in a text stay text."""
    texts = [task.shown(text) for text in assignment.example.fields]
    named = [f"{name.capitalize()}: {text}" for name, text in zip(task.fields, texts, strict=True)]
    values = {
        "task": task.name,
        "text": texts[0] if len(texts) == 1 else "\n".join(named),
        "label": assignment.example.label,
        "target": assignment.target,
        "labels": ", ".join(task.labels),
        **own,
    }
    return MARKER.sub(lambda marker: values[marker[1]], template)


def edit_format(task: Task, target: str, as_json: bool) -> str:
    """Writes the lines that tell a model how to format its edit."""
    what = "text" if len(task.fields) == 1 else task.fields[task.edit_index]
    labels = " or ".join(task.labels)
    lines = [f"The new label must be {target}."] if len(task.labels) > 2 else []
    if as_json:
        lines += [f'Reply in JSON, with "counterfactual" (the whole edited {what}) and "label" ({labels}).']
    else:
        lines += ["Reply in this format:", f"Counterfactual: <the whole edited {what}>", f"Label: <{labels}>"]
    return "\n".join(lines)


def edit_schema(task: Task) -> dict[str, object]:
    return {
        "type": "object",
        "properties": {
            "counterfactual": {"type": "string"},
            "label": {"type": "string", "enum": [*task.labels]},
        },
        "required": ["counterfactual", "label"],
        "additionalProperties": False,
    }
