"""Prints a plan in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from ...core.cell import CONDITIONS
from ...core.formatting import counted, listed, money, percent
from ...core.grouping import grouped
from ...reporting.flags import leak_kinds
from ...reporting.formatting import with_conditions_that_matter
from .duration import GENERATION_FLAG, SCORING_FLAG

Entry = Mapping[str, Any]
_SUMMED = ("tokens_to_compute", "cells_done", "cells")


def print_plan(plan: Entry, console: Console) -> None:
    """Prints a table for each model, then the totals."""
    for rows in grouped(plan["methods"], itemgetter("model")).values():
        console.print(_title(rows), style="bold", markup=False, highlight=False, soft_wrap=True)
        console.print(_table(rows), "")
    for line in (
        *_legend(plan["methods"]),
        *_work(plan),
        *_time(plan["time"]),
        *_cost(plan["cost"]),
        *_warnings(plan),
        *_resources(plan["resources"]),
    ):
        console.print(line, markup=False, highlight=False, soft_wrap=True)


def _title(rows: Sequence[Entry]) -> str:
    def values(axis: str) -> str:
        return listed(row[axis] for row in rows)

    title = f"{rows[0]['model']}: {values('source')} to {values('target')}"
    conditions = with_conditions_that_matter([axis.name for axis in CONDITIONS], rows)
    return "; ".join([title, *(f"{axis} {values(axis)}" for axis in conditions)])


def _table(rows: Sequence[Entry]) -> Table:
    """A row for each source, method and shot count: the sum of its work, and the worst of how prompts fit."""
    names = ["source", "method"] if len({row["source"] for row in rows}) > 1 else ["method"]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in names:
        table.add_column(name, overflow="fold")
    for heading in ("shots", "overflow", "shots used", "prompt tokens", "to compute", "cells done"):
        table.add_column(heading.replace(" ", "\n"), justify="right")
    for key, same in grouped(rows, itemgetter(*names, "shots")).items():
        mark = "~" if any(row["estimated"] for row in same) else ""
        shares = [row["overflow_share"] for row in same]
        tokens, done, cells = (sum(row[one] for row in same) for one in _SUMMED)
        table.add_row(
            *(escape(str(value)) for value in key),
            "unknown" if None in shares else mark + percent(max(shares)),
            f"{mark}{min(row['shots_used'] for row in same):.1f}",
            f"{mark}{max(row['prompt_tokens'] for row in same):,.0f}",
            f"~{tokens:,}" if tokens else "0",
            f"{done}/{cells}",
        )
    return table


def _legend(rows: Sequence[Entry]) -> Iterator[str]:
    if len(grouped(rows, itemgetter("model", "source", "method", "shots"))) < len(rows):
        yield (
            "Overflow, shots used and prompt tokens are each row's worst over the targets and other "
            "settings. --json has them all."
        )


def _work(plan: Entry) -> Iterator[str]:
    totals = plan["totals"]
    selections = plan["selections"]
    for bank in plan["banks"]:
        yield (
            f"generate  {bank['bank']} from {bank['source']} by {bank['model']}: "
            f"{bank['rows_done']:,} of {bank['rows']:,} rows done; "
            f"~{bank['requests']:,} requests and ~{bank['tokens']:,} tokens left"
        )
    yield (
        f"select    {selections['draws_done']:,} of {selections['draws']:,} draws done; "
        f"{selections['texts_to_embed']:,} texts to embed"
    )
    for entry in plan["trials"]:
        yield (
            f"          {entry['model']} scores up to {entry['prompts']:,} prompts to choose, "
            f"of ~{entry['tokens']:,} tokens"
        )
    yield (
        f"evaluate  {totals['cells_done']:,} of {totals['cells']:,} cells done; "
        f"{totals['prompts_left']:,} of {totals['prompts']:,} prompts to score"
    )
    requests = f"; ~{totals['api_requests']:,} API requests" if totals["api_requests"] else ""
    yield (
        f"          ~{totals['tokens_submitted']:,} tokens submitted, "
        f"~{totals['tokens_to_compute']:,} to compute{requests}"
    )
    for case, work in plan.get("race", {}).items():
        requests = f"; ~{work['api_requests']:,} API requests" if work["api_requests"] else ""
        time = f"; ~{_duration(work['seconds'])} in all" if work["seconds"] else ""
        yield (
            f"race      at {case}, {work['prompts_left']:,} of {work['prompts']:,} prompts to score; "
            f"~{work['tokens_to_compute']:,} tokens to compute{requests}{time}"
        )
    reasons = dict.fromkeys(reason for row in plan["methods"] for reason in row["estimated_from"])
    yield "~ marks an estimate" + (f". Rows are estimated from: {'; '.join(reasons)}." if reasons else ".")


def _time(time: Entry) -> Iterator[str]:
    left = [entry for entry in time["models"] if entry["tokens"]]
    if not left:
        return
    if time["seconds"] is None:
        yield (
            "Time: unknown, since a model's speed is not known. Run a small part of the job and name its "
            f"output with --out, or give {SCORING_FLAG} RATE (or MODEL=RATE) for one copy of the model."
        )
    else:
        yield f"Time: ~{_duration(time['seconds'])} in all, without loading models, embedding or searching."
    for entry in left:
        yield f"  {entry['stage']} {entry['model']}: {_estimate(entry)}"


def _estimate(entry: Entry) -> str:
    if entry["seconds"] is None:
        return f"no rate for its ~{entry['tokens']:,} tokens"
    origin = f"from {entry['rate_from']}"
    if entry["rate_from"] == "run.json":
        origin = "measured in run.json"
        if entry["settings_changed"]:
            origin += " under other settings"
    elif (entry["stage"], entry["rate_from"]) == ("generate", SCORING_FLAG):
        origin += f"; writing is slower than scoring, so give {GENERATION_FLAG}"
    held_back = ", held back by requests_per_minute" if entry["rate_limited"] else ""
    return (
        f"~{_duration(entry['seconds'])} on {counted(entry['replicas'], 'replica')} at "
        f"{round(entry['tokens_per_second'], 2):,.12g} tokens a second each ({origin}){held_back}"
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _cost(cost: Entry | None) -> Iterator[str]:
    if not cost:
        return
    yield f"Cost: {_range(cost)} for the work left" + (
        f", after {money(cost['spent'])} so far." if cost["spent"] else "."
    )
    for entry in cost["models"]:
        batch = ", in batches. Each step can take a day" if entry["batch"] else ""
        yield f"  {entry['stage']} {entry['model']}: {_range(entry)}{batch}"
    for model in cost["unpriced"]:
        yield f"  {model} has no `price`, and is not counted."
    yield (
        "  The low end has one try at each edit, and the shared starts of scoring prompts cached. "
        "The high end has all tries, and no caching. Neither counts reasoning, or what a race saves."
    )
    if cost["budget"] is not None:
        left = cost["budget"] - cost["spent"]
        verdict = (
            "is not enough"
            if left < cost["low"]
            else "may not be enough"
            if left < cost["high"]
            else "covers that"
        )
        yield f"  The budget of {money(cost['budget'])} {verdict}."


def _range(cost: Entry) -> str:
    return "~" + " to ".join(dict.fromkeys([money(cost["low"]), money(cost["high"])]))


def _warnings(plan: Entry) -> Iterator[str]:
    if removed := plan["totals"]["cells_removed"]:
        yield (
            f"The output has {counted(removed, 'cell')} that this job lacks, which `run` would take out of "
            "its results. The scores stay in store/."
        )
    for reason in plan["left_out"]:
        yield f"Some cells cannot run, and are not counted. {reason}"
    for entry in plan["overlap"]:
        if leaking := entry["count"] + entry["twins"] + entry["contained"]:
            yield (
                f"{leaking:,} of {entry['rows']:,} {entry['target']} queries have {leak_kinds(entry)} in "
                f"{entry['source']} (pool {entry['pool']}). Each is withheld from its query."
            )
    if refused := sum(cell["overflow"] == "error" and bool(cell["overflow_share"]) for cell in plan["cells"]):
        yield f"{refused:,} cell(s) overflow under `overflow: error`, so `run` would refuse this job."


def _resources(resources: Entry) -> Iterator[str]:
    hardware = resources["hardware"]
    yield (
        f"Hardware: {hardware['cpus']:g} CPUs, {hardware['gpus']:g} GPUs, "
        f"{'vLLM' if hardware['has_vllm'] else 'no vLLM'}. "
        + ("It has all that the job asks for." if resources["available"] else "The job cannot run on it:")
    )
    yield from (f"  {problem}" for problem in resources["lacking"])
    for model in resources["models"]:
        window = f", window {model['window']:,}" if model["window"] and model["kind"] == "language" else ""
        gpus = f", {model['gpus']:g} GPU(s) a replica" if model["gpus"] else ""
        yield f"  {model['name']}: {model['engine']}{window}{gpus}"
