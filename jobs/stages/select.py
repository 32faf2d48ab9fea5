"""The select stage: demonstrations for every draw, computed once for all models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, product

from ...core.cell import SelectionKey
from ...core.errors import UserError
from ...core.plugins import code_hash
from ...core.records import examples_to_table
from ...core.selector import Selection
from ...core.storage.keys import shard_name, versioned
from ...core.storage.store import examples_shard
from ...core.work import Failure, Rows, WorkerGroup, WorkItem
from ...selectors.choosing.chooser import demos_of, originals_of, shown_texts
from ...selectors.choosing.steps import Request, SelectStep, Workbench, ZeroShotStep
from ...selectors.registry import UNRELATED, parse_method, picks_for, selector_class, selector_options
from ..config import grid
from ..run.context import Context, raise_first
from .embed import embed
from .select_files import publish_selections, record_metadata
from .select_pools import Banks, CandidatePools, check_room

_SEARCHERS = ("kate", "dpp-query")
# Up to these sizes, a built-in selector is done in about the time that a worker takes to start.
_DRIVER_CANDIDATES, _DRIVER_COMPARISONS = 30_000, 50_000_000


def check(context: Context) -> None:
    """Refuse what is wrong with the methods, or needs more than the hardware has, before any model loads."""
    check_methods(context)
    check_gpus(context)


def check_gpus(context: Context) -> None:
    for name in {
        parse_method(selection_key.method)[0]
        for selection_key in grid.selection_keys(context.job)
        if selection_key.shots
    }:
        wanted = _own_gpus(context, name)
        if wanted and wanted > (most := context.runner.hardware.gpus_per_node):
            raise UserError(
                f"The selector {name} asks for {wanted:g} GPUs on a node, and none has over {most:g}. "
                "Lower its `gpus`, or join a cluster that has them with --address."
            )


def check_methods(context: Context) -> None:
    job = context.job
    for name, options in job.selectors.items():
        selector_options(name, options)
    if not job.targets:
        return
    for method, shots in product(job.methods, job.shots):
        name = parse_method(method)[0]
        selector_options(name, job.selectors.get(name)).check_count(picks_for(method, shots))
        gpus = selector_class(name).gpus
        if not isinstance(gpus, int | float) or not (0 <= gpus <= 1 or (gpus > 1 and gpus % 1 == 0)):
            raise UserError(
                f"The selector {name} has gpus = {gpus!r}. Make it a share of one, such as 0.5, or a whole "
                "number."
            )
        if shots and selector_class(name).needs_embeddings:
            context.model(job.encoder, "encoder")
    for selection_key in grid.selection_keys(job):
        check_room(context, selection_key)


def planned(
    context: Context, selection_keys: Sequence[SelectionKey], banks: Banks
) -> dict[SelectionKey, Selection]:
    """The names that `select` would give, but for draws whose bank is absent. It writes nothing."""
    return name_selections(context, selection_keys, CandidatePools(context, banks, keep=False))


def select(
    context: Context, selection_keys: Sequence[SelectionKey], banks: Banks, publish: bool = True
) -> dict[SelectionKey, Selection]:
    """Compute what the store lacks. Every bank given counts for leakage.

    With `publish`, these are all of the job's draws, and selections/ and run.json come to describe them.
    """
    selections, failures = select_what_can_be(context, selection_keys, banks, publish)
    raise_first("select", failures)
    return selections


def select_what_can_be(
    context: Context, selection_keys: Sequence[SelectionKey], banks: Banks, publish: bool = True
) -> tuple[dict[SelectionKey, Selection], list[Failure]]:
    """As `select`, but a draw whose encoder or selector fails is left out, and the others go on."""
    pools = CandidatePools(context, banks, keep=True)
    for selection_key in selection_keys:
        if selection_key.shots:
            pools.check_size(selection_key)
    selections = name_selections(context, selection_keys, pools)
    _put_demos(context, selections, pools)
    key_of = {selection.shard: selection_key for selection_key, selection in selections.items()}
    missing = context.store.missing(key_of)
    failures = _compute(
        context, {selection_key: shard for shard, selection_key in key_of.items() if shard in missing}, pools
    )
    if failures:
        missing = context.store.missing(missing)
        key_of = {shard: selection_key for shard, selection_key in key_of.items() if shard not in missing}
        selections = {
            selection_key: selection
            for selection_key, selection in selections.items()
            if selection.shard in key_of
        }
    if publish:
        record_metadata(context, selection_keys, key_of, pools)
        publish_selections(context.store, selections)
    return selections, failures


def name_selections(
    context: Context, selection_keys: Sequence[SelectionKey], pools: CandidatePools
) -> dict[SelectionKey, Selection]:
    job, selections = context.job, {}

    @cache
    def identity(name: str) -> tuple[object, ...]:
        encoder = context.model(job.encoder, "encoder") if selector_class(name).needs_embeddings else None
        options = selector_options(name, job.selectors.get(name))
        code = ":" in name and code_hash(name)
        return name, code, options, encoder and encoder.identity, *versioned(selector_class(name).version)

    for selection_key in selection_keys:
        target = context.targets[selection_key.target].hash
        if not selection_key.shots:
            selections[selection_key] = Selection(shard_name("selections", target), examples_shard([]), False)
        elif not pools.absent_banks(selection_key):
            (name, partner), pool = parse_method(selection_key.method), pools.of(selection_key)
            kind = selector_class(name)
            what = (
                target,
                pool.shard,
                pools.leaks(pool, selection_key.target).hash,
                job.task.keep_break_tags,
            )
            how = (
                identity(name),
                partner and partner == UNRELATED,
                selection_key.shots,
                None if kind.deterministic else selection_key.seed,
            )
            selections[selection_key] = Selection(
                shard_name("selections", *what, *how), pool.shard, kind.per_query
            )
    return selections


def needs_embeddings(selection_key: SelectionKey) -> bool:
    return selection_key.shots > 0 and selector_class(parse_method(selection_key.method)[0]).needs_embeddings


def texts_to_embed(
    context: Context, selection_keys: Sequence[SelectionKey], pools: CandidatePools
) -> list[str]:
    examples = {}
    for selection_key in filter(needs_embeddings, selection_keys):
        examples[pools.of(selection_key).shard] = pools.of(selection_key).items
        if selector_class(parse_method(selection_key.method)[0]).per_query:
            examples[selection_key.target] = context.targets[selection_key.target].examples
    return [text for some in examples.values() for text in shown_texts(context.job.task, originals_of(some))]


def _put_demos(context: Context, selections: Mapping[SelectionKey, Selection], pools: CandidatePools) -> None:
    key_of = {selection.demos: selection_key for selection_key, selection in selections.items()}
    for shard in context.store.missing(key_of):
        selection_key = key_of[shard]
        context.store.write(
            shard, examples_to_table(demos_of(pools.of(selection_key).items) if selection_key.shots else [])
        )


def _compute(context: Context, shards: Mapping[SelectionKey, str], pools: CandidatePools) -> list[Failure]:
    texts = texts_to_embed(context, list(shards), pools)
    embeddings, failures = embed(context, texts) if texts else (None, [])
    if failures:
        shards = {
            selection_key: shard
            for selection_key, shard in shards.items()
            if not needs_embeddings(selection_key)
        }
    load = partial(Workbench, embeddings)
    groups: defaultdict[tuple[str, str], dict[SelectionKey, str]] = defaultdict(dict)
    small: list[WorkItem] = []
    large = defaultdict[str, list[WorkItem]](list)
    pool_gpus = defaultdict[str, float](float)
    for selection_key, shard in shards.items():
        if selection_key.shots:
            groups[parse_method(selection_key.method)[0], pools.of(selection_key).shard][selection_key] = (
                shard
            )
        else:
            queries = context.targets[selection_key.target].examples
            small.append(
                WorkItem(ZeroShotStep(shard), (Rows(context.store.put_examples(queries)),), len(queries))
            )
    for (name, _), group in groups.items():
        gpus = context.model(context.job.encoder, "encoder").gpus if name in _SEARCHERS else 0
        gpus = gpus or _own_gpus(context, name)
        if selector_class(name).gpus and not gpus:
            context.progress.say(f"The selector {name} asks for a GPU. There is none, so it runs on the CPU.")
        is_small = not gpus and _is_small(context, name, list(group), pools)
        # A user's selector has a pool to itself, so that it fails alone.
        pool_name = f"search {name}" if ":" in name else "search"
        pool_gpus[pool_name] = max(pool_gpus[pool_name], gpus)
        work_items = small if is_small else large[pool_name]
        work_items.append(_unit(context, name, group, pools))
    # These fail only by a mistake in the job, which is better mended before anything is scored.
    context.compute_all("select", [WorkerGroup("select", load, small)], on_driver=True)
    searches = [WorkerGroup(name, load, work_items, pool_gpus[name]) for name, work_items in large.items()]
    return failures + context.compute("select", searches)


def _own_gpus(context: Context, name: str) -> float:
    """The GPUs that a selector's class asks for, or 0 on hardware that has none."""
    wanted = selector_class(name).gpus
    return wanted if wanted and context.runner.hardware.gpus else 0


def _is_small(
    context: Context, name: str, selection_keys: Sequence[SelectionKey], pools: CandidatePools
) -> bool:
    """Never a user's selector, whose cost is unknown."""
    if name in ("random", "balanced"):
        return True
    candidates = len(pools.of(selection_keys[0]).items)
    queries = sum(
        len(context.targets[target].examples)
        for target in {selection_key.target for selection_key in selection_keys}
    )
    comparisons = candidates * queries if selector_class(name).per_query else 0
    return ":" not in name and candidates <= _DRIVER_CANDIDATES and comparisons <= _DRIVER_COMPARISONS


def _unit(context: Context, name: str, shards: Mapping[SelectionKey, str], pools: CandidatePools) -> WorkItem:
    first, job = next(iter(shards)), context.job
    pool, targets = (
        pools.of(first),
        {selection_key.target: context.targets[selection_key.target].examples for selection_key in shards},
    )
    starts = dict(zip(targets, accumulate(map(len, targets.values()), initial=0), strict=False))
    requests = tuple(
        Request(
            shard=shard,
            method=selection_key.method,
            shots=selection_key.shots,
            seed=selection_key.seed,
            start=starts[selection_key.target],
            stop=starts[selection_key.target] + len(targets[selection_key.target]),
            leaks=pools.leaks(pool, selection_key.target).shard,
        )
        for selection_key, shard in shards.items()
    )
    paired = grid.bank_of(first.method) is not None
    step = SelectStep(name, job.selectors.get(name, {}), job.task, pool.shard, paired, requests)
    inputs = tuple(Rows(context.store.put_examples(queries)) for queries in targets.values())
    return WorkItem(step, inputs, sum(request.stop - request.start for request in requests))
