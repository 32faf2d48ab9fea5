"""What a model is told: the built-in templates, the replies' formats and the worked examples."""

from collections.abc import Mapping, Sequence

from ..core.task import BUILT_IN_TASKS, Task
from .attempts import Assignment
from .spec import MARKER, BankSpec

TEMPLATES = {
    # These two are Table 1 of "Inspiring Out-of-distribution Generalization of In-Context Learning via
    # Contrastive Demonstrations", word for word.
    "rationale": (
        "In the task of {task}, the label of the following text is {label}, text: {text}. Explain why this "
        "text is {label} label by identifying the rationale, which refers to the words that caused the label."
    ),
    "counterfactual": (
        "Generate the counterfactual of {text} with its rationale {rationale}, you can edit the rationale "
        "part of {text} to flip the original label {label}. And predict the label for the generated text."
    ),
    "prompt": (
        "In the task of {task}, the label of the following text is {label}, text: {text}. Generate the "
        "counterfactual of this text: change as few words as possible to flip the original label {label}. "
        "And predict the label for the generated text."
    ),
    "spans": (
        "In the task of {task}, each {label} text is rewritten so that it is {target}. "
        "The words in brackets are changed."
    ),
}

# Model-written.
_SENTIMENT_EXAMPLES = (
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


def built_in_examples(task: Task) -> Sequence[Mapping[str, str]]:
    """Each is one short text under two labels."""
    if not is_sentiment(task):
        return ()
    labels = sorted(task.labels, key=str.casefold)
    return [dict(zip(labels, texts, strict=True)) for texts in _SENTIMENT_EXAMPLES]


def worked_examples(spec: BankSpec, task: Task) -> Sequence[Mapping[str, str]]:
    """For `spans`. Each has the edited field under its labels, and any other fields under their names."""
    if spec.examples is not None:
        return spec.examples
    nli = BUILT_IN_TASKS["nli"]
    if (task.fields, task.labels, task.edit_index) == (nli["fields"], nli["labels"], 1):
        return [dict(zip(("premise", *task.labels), texts, strict=True)) for texts in _NLI_EXAMPLES]
    return built_in_examples(task)


def template(spec: BankSpec, name: str) -> str:
    return getattr(spec.templates, name) or TEMPLATES[name]


def fill(template: str, task: Task, assignment: Assignment, rationale: str = "") -> str:
    """One pass over the template alone, so that braces in a text stay text."""
    texts = [task.shown(text) for text in assignment.example.fields]
    named = [f"{name.capitalize()}: {text}" for name, text in zip(task.fields, texts, strict=True)]
    values = {
        "task": task.name,
        "text": texts[0] if len(texts) == 1 else "\n".join(named),
        "label": assignment.example.label,
        "target": assignment.target,
        "labels": ", ".join(task.labels),
        "rationale": rationale,
    }
    return MARKER.sub(lambda marker: values[marker[1]], template)


RATIONALE_FORMAT = "Reply with those words only, on one line."


def edit_format(task: Task, target: str, as_json: bool) -> str:
    """What follows a request for an edit."""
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
