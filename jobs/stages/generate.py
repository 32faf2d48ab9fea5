"""The first stage: examples to banks of counterfactual pairs."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import JobFailed
from ...core.records import Pair
from ...core.storage.store import to_parquet
from ...core.work import Failure
from ...generation.bank import ResolvedBank
from ...generation.bank_state import estimate
from ...generation.judging import Judge
from ...generation.outcomes import accepted_pairs, bank_table
from ...generation.quality.summary import describe
from ...generation.retry_loop import GenerationStep, chunk_table
from ..run.context import Context, raise_first
from .generate_banks import Work, gauges_of, human_outcomes, recipe_of, stored_work
from .generate_quality import summarise
from .generate_workers import Member, Round

Banks = dict[tuple[str, str], list[Pair]]
"""Accepted pairs, by bank and source."""


def check(context: Context) -> None:
    for name in context.job.counterfactuals:
        (human_outcomes if _is_human(context, name) else recipe_of)(context, name)
        gauges_of(context, name)


def generate(context: Context, names: Sequence[str], published: bool = True) -> Banks:
    """Computes what is missing of these banks. Without `published`, only the store changes."""
    banks, failures = generate_what_can_be(context, names, published)
    raise_first("generate", failures)
    return banks


def generate_what_can_be(
    context: Context, names: Sequence[str], published: bool = True
) -> tuple[Banks, list[Failure]]:
    """As `generate`, but a bank whose model fails is left out, and the others go on."""
    works = {
        name: stored_work(context, name)
        for name in context.job.counterfactuals
        if not _is_human(context, name)
    }
    whole = [name for name in context.job.counterfactuals if name not in works or not works[name].unsettled()]
    if published:
        _unpublish(context, keep=whole)
    failed = _advance(context, {name: work for name, work in works.items() if name in names})
    names = [name for name in names if name not in failed]
    # A bank that this command does not need stays published if it is complete, with the measures stored.
    banks = {
        name: works[name].outcomes() if name in works else human_outcomes(context, name)
        for name in context.job.counterfactuals
        if name in (*names, *whole)
    }
    context.record.metadata["banks"], unmeasured = summarise(context, banks, names if published else ())
    for name, by_source in banks.items():
        for source, outcomes in by_source.items() if published else ():
            table = bank_table(source, outcomes, len(context.job.task.fields))
            context.output.write(_file(name, source), to_parquet(table))
        if name in names:
            context.progress.say(describe(name, context.record.metadata["banks"][name]))
    pairs = {(name, source): accepted_pairs(rows) for name in names for source, rows in banks[name].items()}
    return pairs, [*dict.fromkeys(failed.values()), *unmeasured]


def stored_banks(context: Context) -> Banks:
    """Human banks, and generated ones that are complete. Loads no model and writes nothing."""
    banks: Banks = {}
    for name in context.job.counterfactuals:
        if _is_human(context, name):
            by_source = human_outcomes(context, name)
        else:
            work = stored_work(context, name)
            by_source = {
                source: rows for source, rows in work.outcomes().items() if not work.unsettled(source)
            }
        banks |= {(name, source): accepted_pairs(outcomes) for source, outcomes in by_source.items()}
    return banks


def pending(context: Context) -> list[dict[str, Any]]:
    """Per generated bank and source. `requests` and `tokens` are rough, and for one try of each open row."""
    entries = []
    for name in (name for name in context.job.counterfactuals if not _is_human(context, name)):
        work = stored_work(context, name)
        for source, rows in work.by_source.items():
            unsettled = work.unsettled(source)
            entry = {"bank": name, "source": source, "model": work.recipe.model.spec.label, "rows": len(rows)}
            entries.append(
                entry | {"rows_done": len(rows) - len(unsettled)} | estimate(work.recipe, unsettled)
            )
    return entries


def _advance(context: Context, works: dict[str, Work]) -> dict[str, Failure]:
    """Rounds until every row is settled. One is enough unless the judge needs a pool of its own.

    Returns the banks that a model's failure left unfinished.
    """
    for work in works.values():
        rows = sum(map(len, work.by_source.values()))
        context.record.add_reused("generate", rows - len(work.unsettled()))
    asked, failed = Counter[tuple[Any, ...]](), dict[str, Failure]()
    while True:
        this_round, ledgers, pools = Round(context), set(), {}
        for name, work in works.items():
            # Banks that differ only in their checks share their tries, so they take turns to write them.
            is_free = name not in failed and work.recipe.tries.prefix not in ledgers
            if is_free and (pool := _enlist(this_round, name, work, asked)):
                ledgers.add(work.recipe.tries.prefix)
                pools[name] = pool
        if not pools:
            break
        failures = {failure.group: failure for failure in this_round.run()}
        for work in works.values():
            work.read(context.store)
        failed |= {name: failures[pool] for name, pool in pools.items() if pool in failures}
    for name, work in works.items():
        if name not in failed and work.unsettled() and not work.tries:
            error = JobFailed(f"it failed on every request for the bank {name}.")
            failed[name] = Failure(work.recipe.model.spec.label, error)
    return failed


def _enlist(this_round: Round, name: str, work: Work, asked: Counter[tuple[Any, ...]]) -> str | None:
    """Returns the pool that was given its rows, if any are open.

    Verdicts come first, since they need no generator. What a server fails twice waits for the next run.
    """
    recipe, unsettled = work.recipe, work.unsettled()
    for need in ("verdict", "try"):
        rows = {
            (name, row.key, s): row for row, s in unsettled if s.need == need and asked[name, row.key, s] < 2
        }
        if rows:
            asked.update(rows.keys())
            members = [_member(recipe.judge)] if recipe.judge and need == "verdict" else _writers(recipe)
            table = partial(chunk_table, recipe, tries=work.tries, verdicts=work.verdicts)
            this_round.add(GenerationStep(recipe), members, [*rows.values()], table)
            return this_round.pool_name(members[0])
    return None


def _writers(recipe: ResolvedBank) -> list[Member]:
    """The generator, its guide, and its judge unless that is a second language model with weights to load."""
    judge, is_served = recipe.judge, recipe.model.capabilities.served
    joins = judge and (judge.kind != "language" or judge.model.capabilities.served or is_served)
    return [Member(recipe.model), *(_member(one) for one in (recipe.guide, judge if joins else None) if one)]


def _member(judge: Judge) -> Member:
    return Member(judge.model, judge.kind != "language")


def _is_human(context: Context, name: str) -> bool:
    return context.job.counterfactuals[name].method == "human"


def _file(name: str, source: str) -> str:
    return f"counterfactuals/{name}/from-{source}.parquet"


def _unpublish(context: Context, keep: Collection[str]) -> None:
    """Removes published files that are not this job's. The store keeps what they were made from."""
    job, output = context.job, context.output
    sources = [source.title for source in job.sources]
    current = {
        _file(name, source)
        for name in keep
        for source in (
            [job.counterfactuals[name].source or sources[0]] if _is_human(context, name) else sources
        )
    }
    for file in output.files("counterfactuals", recursive=True):
        if fnmatch(file, _file("*", "*")) and file not in current:
            output.remove(file)
            if output.is_local:
                with suppress(OSError):
                    Path(output.path(file)).parent.rmdir()
