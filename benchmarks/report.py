"""Time and memory of the results, the report and the printed table, on the paper's grid.

The predictions are simulated. Usage: python benchmarks/report.py DIR
"""

import io
import multiprocessing
import resource
import sys
import time
from pathlib import Path

from rich.console import Console

from contrast_icl.core.storage.output import Output
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.results import write_results
from contrast_icl.reporting.terminal import print_summary


def simulate(folder: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
    from made_up_output import grid, write_output

    from contrast_icl.jobs.config.jobfile import load_job

    job = load_job("paper-table6")
    cells = grid([model.label for model in job.models], ["imdb"], ["sst2", "mr"], job.methods, job.shots)
    write_output(folder, cells, n=2000, job=job.model_dump(mode="json"))


def main(folder: str) -> None:
    maker = multiprocessing.get_context("spawn").Process(target=simulate, args=(folder,))
    maker.start()
    maker.join()
    output = Output(folder)
    print(f"{len(output.cells)} cells, {sum(entry['n'] for entry in output.cells.values()):,} predictions")
    for name, step in (
        ("results", write_results),
        ("report", write_report),
        ("printed table", lambda output: print_summary(output, Console(file=io.StringIO()))),
    ):
        started = time.perf_counter()
        step(Output(folder))
        print(f"{name}: {time.perf_counter() - started:.2f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
