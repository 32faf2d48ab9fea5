"""The `contrast-icl` command."""

import os
import sys
from typing import Annotated

import typer

from ..core.errors import JobFailed, UserError
from . import analyze, data, plan, prompts, report, schema, status, stop, submit
from .banks import export, review
from .checks import doctor, verify
from .classifier import choose, predict
from .run import stage_command

app = typer.Typer(
    name="contrast-icl",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", help="Run every stage of a job and write its report. Resumes.")(stage_command("report"))
app.command("generate", help="Make the job's banks of counterfactuals.")(stage_command("generate"))
app.command("select", help="Choose demonstrations, after generating what that needs.")(
    stage_command("select")
)
app.command("evaluate", help="Score every cell, after whatever that needs.")(stage_command("evaluate"))
for _module in (
    plan, submit, status, stop, report, prompts, choose, predict, data, doctor, verify, export, review,
    schema,
):  # fmt: skip
    app.command(_module.__name__.rpartition(".")[2])(_module.command)
app.add_typer(analyze.app, name="analyze")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("contrast-icl"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Few-shot experiments with contrastive demonstrations. Try: contrast-icl run demo --out out/demo"""


def main() -> None:
    # A job may name its own selector or engine in the current folder. Last, so that it hides no package.
    sys.path.append(os.getcwd())
    try:
        app()
    except (UserError, JobFailed) as error:
        message = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except MemoryError:
        sys.exit("Error: out of memory. Use a smaller data file, or a machine with more memory.")


if __name__ == "__main__":
    main()
