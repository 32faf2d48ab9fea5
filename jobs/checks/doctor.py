"""Checks that this machine, or each kind of node of a cluster, can run jobs and gives right answers."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from ...cluster.dependencies import RuntimeDependencies
from ...core.errors import UserError
from ...storage.folder import Folder
from ...workers.hardware import local_hardware
from .finding import Finding
from .machine import installed_versions
from .node import Examination, examine

Report = tuple[str, list[Finding]]
"""What was checked, and the findings."""


def check_machines(address: str | None, out: str | None, model: str) -> Iterator[Report]:
    asked = Examination(model, metadata.requires("contrast-icl") or [], installed_versions())
    if not address:
        gpus = min(local_hardware().gpus, 1)
        yield socket.gethostname(), [*examine(asked, {}, gpus), _check_storage(out, None)]
        return
    from ...cluster import nodes, session

    credentials = RuntimeDependencies().credentials()
    with session.quiet(), session.joined(address, RuntimeDependencies()):
        yield "All nodes", [_check_storage(out, credentials)]
        yield from nodes.ask_each_kind(partial(examine, asked, credentials))


def _check_storage(out: str | None, credentials: dict[str, str] | None) -> Finding:
    """With `credentials`, every node of the cluster must see what this process writes."""
    if not out:
        return Finding("storage", "skipped", "name the folder for your outputs with --out")
    try:
        folder = Folder.at(out)
        store = Path(folder.path("store"))
        made = [path for path in (store, *store.parents) if folder.is_local and not os.path.exists(path)]
        if credentials is None:
            folder.write("store/.probe", b"")
            folder.remove("store/.probe")
        else:
            from ...cluster.nodes import shared

            with shared(folder, credentials):
                pass
    except (UserError, OSError) as error:
        detail, _, cure = str(error).partition("\n")
        return Finding("storage", "failed", detail, cure or "Give --out a folder that you may write to.")
    with suppress(OSError):
        for path in made:
            path.rmdir()
    if store.parent in made:
        return Finding("storage", "ok", f"{folder.location} does not exist yet, and can be made")
    return Finding("storage", "ok", f"{folder.location} can be read and written")
