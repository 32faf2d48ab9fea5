"""Libraries' logs go to a file, and the terminal keeps only progress and notices."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...core.hashing import digest
from ...storage.folder import Folder
from .progress import Progress


def log_folder(output: Folder) -> Path:
    """Returns the output's logs/, or a temporary folder for an object store, which cannot append."""
    if output.is_local:
        return Path(output.path("logs"))
    return Path(tempfile.gettempdir()) / f"contrast-icl-logs-{digest(output.location)[:12]}"


class _Notices(logging.Handler):
    def __init__(self, progress: Progress) -> None:
        super().__init__(logging.WARNING)
        self._progress = progress

    def emit(self, record: logging.LogRecord) -> None:
        self._progress.say(record.getMessage())


@contextmanager
def logging_to(folder: Path, progress: Progress, whole_process: bool) -> Iterator[None]:
    """Logs to run.log. `whole_process` adds what native code and children print, for commands only."""
    folder.mkdir(parents=True, exist_ok=True)
    to_file = logging.FileHandler(folder / "run.log", encoding="utf-8")
    to_file.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    with ExitStack() as undo:
        undo.callback(to_file.close)
        for name, handler in (("", to_file), ("contrast_icl.notice", _Notices(progress))):
            logging.getLogger(name).addHandler(handler)
            undo.callback(logging.getLogger(name).removeHandler, handler)
        if whole_process and sys.stderr is sys.__stderr__:
            progress.console.file = undo.enter_context(open(os.dup(2), "w", buffering=1, errors="replace"))
            undo.callback(setattr, progress.console, "file", sys.stderr)
            undo.enter_context(_redirected(to_file.stream.fileno()))  # pyright: ignore
        undo.callback(progress.close)
        yield


@contextmanager
def _redirected(target: int) -> Iterator[None]:
    def point(destinations: list[int]) -> None:
        for stream, destination in zip((sys.stdout, sys.stderr), destinations, strict=True):
            stream.flush()
            os.dup2(destination, stream.fileno())

    originals = [os.dup(1), os.dup(2)]
    point([target, target])
    try:
        yield
    finally:
        point(originals)
        for descriptor in originals:
            os.close(descriptor)
