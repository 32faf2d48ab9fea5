"""`analyze instructions`: selects sets, has each model state their task, and judges what it says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...analysis import blind_sheet, instructions
from ...analysis.blind_sheet import Marks
from ...analysis.instruction_files import agreement, instruction_files, summarise
from ...core.errors import JobFailed, UserError
from ...core.model import Model, ModelSpec
from ...data import load_dataset
from ...evaluation.fitting import Fitter
from ...tasks.task import Task
from ...tokenization.tokenizer import load_tokenizer
from ..config import grid
from ..config.jobfile import load_job
from ..config.models import check_scores
from ..config.spec import Job
from ..run.context import Context
from ..run.opening import RunOptions, holding
from ..stages.evaluate_work import engine_workers
from . import common
from .common import DemoSet, StoredBatches

_FOLDER = "analyses/instructions"
_OF_THE_SUMMARY = ("summary.csv", "accuracy.pdf", "accuracy.png", "accuracy.svg")
_ROWS_PER_BATCH = 25
_MARKUP_TOKENS = 64  # Room for the closing line and a chat template.


@dataclass(frozen=True)
class InstructionResults:
    summary: list[dict[str, Any]]
    metadata: dict[str, Any]


def analyze_instructions(
    job: Job,
    options: RunOptions,
    *,
    models: Sequence[str] = (),
    judge: str | None = None,
    shots: int = 4,
    sets: int = 100,
    labels: Sequence[str] = (),
) -> InstructionResults:
    """Writes analyses/instructions/. `labels` are filled sheets, by default those in that folder."""
    common.check_task(job)
    specs = common.chosen_models(job, models)
    judge_spec = specs[0] if judge is None else _judge_spec(job, judge)
    given = {file: blind_sheet.read_marks(_read(file), file) for file in labels}
    with common.open_context(_analysis_job(job, shots, sets), options) as context:
        writers = [context.model(spec) for spec in specs]
        judge_model = check_scores(context.model(judge_spec))
        in_place = _sheets_in_place(context)
        with holding(context, options):
            keys = [key for key in grid.selection_keys(context.job) if key.source == key.target]
            rows = _induce(context, writers, common.demo_sets(context, keys, common.used_banks(context)))
            check = _judge(context, judge_model, rows)
            # A judge that nobody chose, and that fails the marked examples, would give figures that mislead.
            is_withheld = judge is None and check is not None and check["agreed"] < check["cases"]
            for row in rows if is_withheld else ():
                row["correct_by_model"] = None
            sheets = given or {file: marks for file, marks in in_place.items() if marks}
            used = _mark(rows, sheets, must_match=bool(given))
            summary = summarise(rows)
            if not summary and not is_withheld:
                raise JobFailed(
                    f"{judge_model.spec.label} never answered Yes or No. Name another with --judge."
                )
            metadata = {"shots": shots, "sets": sets, "judge": judge_model.spec.label, "judge_check": check}
            metadata |= {"sheet": _offer_sheet(context, rows, in_place), "sheets_read": used}
            metadata |= {"agreement": agreement(rows), "verdicts_withheld": is_withheld}
            for file in context.output.files(_FOLDER):
                if Path(file).name in _OF_THE_SUMMARY:
                    context.output.remove(file)
            common.publish(context, "instructions", instruction_files(rows, summary), metadata)
    return InstructionResults(summary, metadata)


def _judge_spec(job: Job, text: str) -> ModelSpec:
    """Returns the job's model of that name, or else reads `text` as an entry under `models`."""
    known = {spec.label: spec for spec in job.models}
    return known.get(text) or load_job({"sources": "imdb", "targets": "sst2"}, [f"models=[{text}]"]).models[0]


def _analysis_job(job: Job, shots: int, sets: int) -> Job:
    """Rewrites the job to give `sets` sets per method.

    A retriever's query is an example of the source itself, which it never gets back (Appendix B).
    """
    anchors = [
        spec.model_copy(update={"split": split, "sample": min(sets, spec.sample or sets)})
        for spec in job.sources
        for split in [load_dataset(spec, job.task, "train").metadata.get("split")]
    ]
    changes = {
        "targets": tuple(anchors),
        "shots": (shots,),
        "seeds": tuple(range(sets)),
        "pool": job.pool[:1],
    }
    return job.model_copy(update=changes)


def _induce(context: Context, models: Sequence[Model], sets: Sequence[DemoSet]) -> list[dict[str, Any]]:
    work = []
    groups = []
    for model in models:
        rows = _requests(context.job.task, model, sets)
        chat = _takes_messages(model)
        prompts = [{"prompt": row["prompt"]} for row in rows]
        batches = StoredBatches(
            context, "instructions", prompts, _ROWS_PER_BATCH, model.identity, chat, instructions.MAX_TOKENS
        )
        groups.append(
            engine_workers(model, batches.work_items(partial(instructions.InduceInstructions, chat=chat)))
        )
        work.append((rows, batches))
    context.compute_all(common.STAGE, groups)
    return [row | reply for rows, batches in work for row, reply in zip(rows, batches.results(), strict=True)]


def _requests(task: Task, model: Model, sets: Sequence[DemoSet]) -> list[dict[str, Any]]:
    window = model.window and model.window - instructions.MAX_TOKENS - _MARKUP_TOKENS
    fitter = Fitter(instructions.induction_task(task), load_tokenizer(model), window)
    rows = []
    for one in sets:
        fitted = fitter.fit(one.demos, one.ranks, one.query.edited([""] * len(task.fields), ""), "shorten")
        keys = {
            "model": model.spec.label,
            "source": one.key.source,
            "method": one.key.method,
            "set": one.number,
        }
        prompt = instructions.induction_prompt(task, fitted.demos)
        ids = " ".join(demo.id for demo in fitted.demos)
        rows.append(keys | {"demo_ids": ids, "shortened": fitted.overflowed, "prompt": prompt})
    return rows


def _takes_messages(model: Model) -> bool:
    if model.capabilities.served:
        return model.spec.api == "chat"
    tokenizer = load_tokenizer(model)
    return model.spec.chat is not False and tokenizer is not None and tokenizer.has_chat_template


def _judge(context: Context, model: Model, rows: Sequence[dict[str, Any]]) -> dict[str, int] | None:
    """Adds the verdicts to the rows. Returns how the judge fares on the paper's cases, if they apply."""
    task = context.job.task
    cases = instructions.PUBLISHED_CASES if task.name == Task.model_validate("sentiment").name else {}
    texts = list(dict.fromkeys([*cases, *(row["instruction"] for row in rows)]))
    settings = (model.identity, instructions.judging_identity(task))
    batches = StoredBatches(
        context, "instruction-verdicts", [{"instruction": t} for t in texts], _ROWS_PER_BATCH, *settings
    )
    context.compute_all(
        common.STAGE,
        [engine_workers(model, batches.work_items(partial(instructions.JudgeInstructions, task=task)))],
    )
    verdicts = dict(zip(texts, batches.results(), strict=True))
    for row in rows:
        verdict = verdicts[row["instruction"]]
        row.update(verdict, correct_by_model=instructions.is_correct(row["instruction"], verdict))
    agreed = sum(instructions.is_correct(text, verdicts[text]) == mark for text, mark in cases.items())
    return {"agreed": agreed, "cases": len(cases)} if cases else None


def _read(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise UserError(f"--labels: cannot read {file}: {error.strerror}.") from None


def _sheets_in_place(context: Context) -> dict[str, Marks]:
    output = context.output
    files = [file for file in output.files(_FOLDER) if Path(file).match("sheet*.csv")]
    return {file: blind_sheet.read_marks(output.read(file), output.path(file)) for file in files}


def _mark(rows: Sequence[dict[str, Any]], sheets: Mapping[str, Marks], must_match: bool) -> dict[str, int]:
    """Adds the sheets' verdicts to the rows. Returns how many marks of each sheet were used."""
    ids = {blind_sheet.instruction_id(row["instruction"]) for row in rows}
    used = {file: len(ids & marks.keys()) for file, marks in sheets.items()}
    if must_match and (idle := [file for file, count in used.items() if not count]):
        raise UserError(
            f"{idle[0]} marks none of these instructions. Fill in its column `correct`, and give the job and "
            "options that the sheet was made with."
        )
    for row in rows:
        row["correct_by_sheets"] = blind_sheet.majority(list(sheets.values()), row["instruction"])
    return used


def _offer_sheet(context: Context, rows: Sequence[Mapping[str, Any]], in_place: Mapping[str, Marks]) -> str:
    """Writes a blank sheet and returns its path. A sheet that holds marks is never written over."""
    names = (
        f"{_FOLDER}/sheet{f'-{number}' if number > 1 else ''}.csv" for number in range(1, len(in_place) + 2)
    )
    file = next(name for name in names if not in_place.get(name))
    texts = (row["instruction"] for row in rows)
    context.output.write(file, blind_sheet.blank_sheet(texts, instructions.task_line(context.job.task)))
    return file
