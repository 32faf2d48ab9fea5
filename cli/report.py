"""`contrast-icl report`."""

from typing import Annotated

import typer


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A job's output, finished or not.")],
) -> None:
    """Rebuild the results, tables, figures and report.html from stored predictions, with no model."""
    from rich.console import Console

    from ..core.storage.output import Output
    from ..reporting.page.report import write_report
    from ..reporting.results import write_results
    from ..reporting.terminal import print_summary

    output = Output(folder)
    write_results(output)
    write_report(output)
    print_summary(output, Console())
    typer.echo(f"Report: {output.folder.location.rstrip('/')}/report.html")
