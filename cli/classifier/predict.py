"""`contrast-icl predict`: labels a file with a saved classifier."""

from typing import Annotated

import typer

from ...core.errors import JobFailed
from ...core.formatting import counted
from ..data import DataArgument, TextColumns, parse_entry
from ..options import Address, Force, Local, Quiet

_REASONS_SHOWN = 5


def command(
    classifier: Annotated[str, typer.Argument(metavar="FILE.json", help="What `choose` saved.")],
    data: DataArgument,
    to: Annotated[
        str, typer.Option(metavar="FILE", help="The labelled rows: .csv, .tsv, .xlsx, .jsonl or .parquet.")
    ],
    text: TextColumns = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Keeps the progress: a folder or s3://... By default FILE.work."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Override a key of its model, e.g. model.replicas=4."
        ),
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Allow the code, server and options that the classifier names.")
    ] = False,
    force: Force = False,
    local: Local = False,
    address: Address = None,
    quiet: Quiet = False,
) -> None:
    """Label texts with a saved classifier, keeping every row and column. Resumes."""
    from ...jobs.classifier.predict import predict_file
    from ...jobs.classifier.saved import read_classifier
    from ...jobs.run.opening import RunOptions

    saved = read_classifier(classifier, overrides or (), trust)
    spec = parse_entry(data, {"text": text} if text else {})
    counts = predict_file(saved, spec, to, RunOptions(out or "", local, address, quiet, capture=True), force)
    rows = counts.labels.total() + counts.reasons.total()
    shares = ", ".join(f"{counts.labels[label]:,} {label}" for label in saved.task.labels)
    typer.echo(f"Wrote {counted(rows, 'row')} to {to}: {shares}.")
    if counts.reused:
        typer.echo(f"Took {counted(counts.reused, 'row')} from an earlier run.")
    if unlabelled := counts.reasons.total():
        typer.echo(f"No label for {counted(unlabelled, 'row')}. The column `reason` says why:")
        for reason, count in counts.reasons.most_common(_REASONS_SHOWN):
            typer.echo(f"  {count:,}: {reason}")
    for mark, count in counts.marks.most_common():
        typer.echo(f"In {counted(count, 'labelled row')}, {mark}. See the column `reason`.")
    if counts.failed:
        failed = counted(counts.failed, "row")
        raise JobFailed(f"The server failed on {failed}. Run this again to ask for just those.")
