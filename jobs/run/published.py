"""Removes what an output publishes. The store keeps what it was made from."""

from collections.abc import Collection

from ...reporting.results import written_report_files, written_sheets
from ...storage.folder import Folder

RESULTS = ("results.csv", "summary.csv", "report.html", "report")


def unpublish(output: Folder, *folders: str) -> None:
    """Removes a job's files from these folders. Results go first, so that no kill leaves them orphaned."""
    for file in (
        *RESULTS[:-1],
        *written_sheets(output).difference(RESULTS),
        *written_report_files(output),
    ):
        output.remove(file)
    for name in folders:
        output.keep_only(name)


def keep_predictions(output: Folder, files: Collection[str]) -> None:
    """Removes all other files of predictions, and with them the results."""
    if any(file not in files for file in output.published("predictions")):
        unpublish(output)
    output.keep_only("predictions", files)
