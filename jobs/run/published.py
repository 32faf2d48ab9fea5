"""Removes what an output publishes. The store keeps what it was made from."""

from collections.abc import Collection

from ...reporting.results import written_sheets
from ...storage.folder import Folder

RESULTS = ("results.csv", "summary.csv", "report.html", "report")


def unpublish(output: Folder, *folders: str) -> None:
    """Empties these folders. The results go first, so that no kill leaves them without their predictions."""
    for file in (
        *RESULTS[:-1],
        *written_sheets(output).difference(RESULTS),
        *output.files("report", recursive=True),
    ):
        output.remove(file)
    for name in folders:
        output.keep_only(name)


def keep_predictions(output: Folder, files: Collection[str]) -> None:
    """Removes all other files of predictions, and with them the results."""
    if any(file.endswith(".parquet") and file not in files for file in output.files("predictions")):
        unpublish(output)
    output.keep_only("predictions", files)
