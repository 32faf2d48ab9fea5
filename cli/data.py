"""`contrast-icl data`: shows how a data set is read."""

import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from ..data.spec import DataSpec
    from ..tasks.task import Task

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="NAME_OR_PATH",
        help="A known name, a path, a hub id, or a job's entry such as '{name: a.csv, encoding: gbk}'.",
    ),
]
TextColumns = Annotated[
    list[str] | None, typer.Option(help="The text's column. Repeat it for each field, or to join several.")
]
_Task = Annotated[
    str | None, typer.Option(help="sentiment, nli or a job file. By default, the built-in task that fits.")
]
_Labels = Annotated[
    str | None,
    typer.Option(help="The file's labels in the task's order (1,2), or each mapped (1=Negative,3=null,...)."),
]


def command(
    name: DataArgument,
    task: _Task = None,
    split: Annotated[str | None, typer.Option(help="By default train, or the only one.")] = None,
    text: TextColumns = None,
    label: Annotated[str | None, typer.Option(help="The label's column.")] = None,
    labels: _Labels = None,
    config: Annotated[str | None, typer.Option(help="A hub data set's configuration.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Describe the sample of this size.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many of the first rows to show.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how a data set is read: columns, labels, lengths, duplicates and first rows."""
    from ..data.describe import describe

    keys = {"split": split, "text": text, "label": label, "config": config, "sample": sample}
    keys["labels"] = _parse_labels(labels) if labels else None
    spec = parse_entry(name, {key: value for key, value in keys.items() if value is not None})
    description = describe(spec, _load_task(task) if task else None, rows)
    printed = json.dumps(description, indent=2) if as_json else "\n".join(_format_description(description))
    encoding = sys.stdout.encoding or "ascii"
    print(printed.encode(encoding, "backslashreplace").decode(encoding))


def _parse_labels(option: str) -> list[str] | dict[str, str | None]:
    items = [item.strip() for item in option.strip("[]{} ").split(",")]
    halves = [item.partition("=" if "=" in item else ":") for item in items]
    if not all(sign for _, sign, _ in halves):
        return items
    return {key.strip(): None if word.strip() in ("", "null") else word.strip() for key, _, word in halves}


def parse_entry(name: str, keys: dict[str, Any]) -> "DataSpec":
    """Reads a `DataArgument`, and adds the keys that flags give."""
    from pydantic import ValidationError

    from ..data.spec import DataSpec
    from ..jobs.config import yaml_text

    try:
        is_entry = name.startswith("{") and name.endswith("}") and not os.path.exists(name)
        return DataSpec.model_validate(
            (yaml_text.parse(name, "The entry") if is_entry else {"name": name}) | keys
        )
    except ValidationError as error:
        from ..jobs.config.mistakes import explain_errors

        raise UserError("\n".join(explain_errors(error, "data", DataSpec))) from None


def _load_task(name: str) -> "Task":
    from ..tasks.task import BUILT_IN_TASKS, Task

    if name in BUILT_IN_TASKS:
        return Task.model_validate(name)
    if not os.path.isfile(name):
        raise UserError(
            f"--task takes {', '.join(BUILT_IN_TASKS)} or a job file, and there is no file '{name}'."
            + did_you_mean(name, BUILT_IN_TASKS)
        )
    from ..jobs.config.jobfile import load_job

    return load_job(name).task


def _format_description(description: dict[str, Any]) -> Iterator[str]:
    """Yields plain lines. Most of this is a user's text, so it gets no markup and no control character."""
    from ..core.records import option_letter
    from ..data.messages import listed, visible

    how = [
        description["format"],
        *(f"{key} {description[key]!r}" for key in ("sheet", "delimiter", "pattern") if key in description),
    ]
    if "encoding" in description:
        how.append(description["encoding"])
    if "header" in description:
        how.append(
            f"header on {description['row_unit']} {description['header']}"
            if description["header"]
            else "no header"
        )
    shares = (
        f"{visible(label)} {n:,} ({n / description['rows']:.0%})"
        for label, n in description["labels"].items()
    )
    duplicates = f"{description['duplicates']:,}"
    if conflicts := description["conflicting_duplicates"]:
        duplicates += f", {conflicts:,} texts under two labels"
    fields = {
        "Data set": description["name"],
        "From": description.get("hub") or description.get("path"),
        "Credit": description.get("credit"),
        "Read as": ", ".join(how),
        "Split": description.get("split") and f"{description['split']} (of {listed(description['splits'])})",
        "Task": description["task"] or "none of the built-in ones",
        "Text column": listed(description["text_columns"]),
        "Option column": listed(description.get("option_columns", ())),
        "Label column": description["label_column"],
        "Labels are": description.get("labels_read_as"),
        "Label file": description.get("label_file"),
        "Rows": f"{description['rows']:,} of {description['rows_read']:,}",
        "Pairs": description["pairs"] and f"{description['pairs']:,}",
        "Labels": listed(shares, 30),
        **{
            key.title(): " to ".join(map(str, dict.fromkeys(description[key].values()))) + " a row"
            for key in ("options", "answers")
            if key in description
        },
        "Words": ", ".join(f"{key} {value:,g}" for key, value in description["words"].items()),
        "Duplicates": duplicates,
    }
    yield from (f"{key:<14}{visible(str(value), 2000)}" for key, value in fields.items() if value)
    if description["first_rows"]:
        yield ""
    for row in description["first_rows"]:
        texts = " | ".join(visible(text, 80 // len(row["fields"])) for text in row["fields"])
        label = listed(map(visible, row.get("answers", [row["label"]])), 3)
        yield f"{visible(row['id'])}  {label}  {texts}"
        for index, option in enumerate(row.get("options", ())):
            yield f"    {option_letter(index)}. {visible(option, 80)}"
    if description["notes"]:
        yield ""
    for note in description["notes"]:
        yield "Note: " + "\n".join(visible(line, 2000) for line in note.split("\n"))
