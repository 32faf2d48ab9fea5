"""`doctor`: whether a machine or a cluster is ready for jobs."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from ..options import Address


def command(
    address: Address = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Check that outputs can be written here.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="A small model to score with: a hub id or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON per check.")] = False,
) -> None:
    """Check this machine, or each kind of node of a cluster, and name the cure for each fault."""
    from ...jobs.checks.doctor import check_machines

    typer.echo("Checking. This takes a minute or two.", err=True)
    failed = False
    for machine, findings in check_machines(address, out, model):
        if not as_json:
            typer.echo(machine)
        for finding in findings:
            failed |= finding.state == "failed"
            if as_json:
                typer.echo(json.dumps({"machine": machine} | asdict(finding)))
                continue
            state = "FAILED" if finding.state == "failed" else finding.state
            typer.echo(f"  {state:8} {finding.check:11} {finding.detail}")
            if finding.cure:
                typer.echo(f"  {'':20} {finding.cure}")
    if failed:
        raise typer.Exit(1)
