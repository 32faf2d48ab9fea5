"""Parsing a command line without running it."""

import typer

from contrast_icl.cli.main import app


def parse(arguments):
    """The parameters of the command that these arguments name."""
    command, arguments = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    return command.make_context("contrast-icl", arguments).params
