"""The select stage: chooses demonstrations for every selection key, most of them once for all models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate

from ...core.cell import SelectionKey
from ...core.errors import UserError
from ...core.records import examples_to_table
from ...selectors.base import ModelSelectionKey, Selection
from ...selectors.choosing.chooser import demos_of, originals_of, shown_texts
from ...selectors.choosing.steps import (
    SelectionRequest,
    SelectResources,
    SelectStep,
    ZeroShotStep,
    with_choices,
)
from ...selectors.registry import (
    parse_method,
    selector_class,
)
from ...storage.copies import places_left
from ...workers.work import Failure, Rows, WorkerGroup, WorkItem
from ..config import grid
from ..run.context import Context, raise_first
from .embed import embed
from .missing import MissingWork
from .reuse.choices import stored_choices
from .reuse.earlier import History
from .select_checks import own_gpus
from .select_files import publish_selections, record_metadata
from .select_models import Copies, ModelSelections
from .select_names import name_selections
from .select_pools import Banks, CandidatePools
from .select_warnings import record_weak_picks

# Up to these sizes, a selector of low cost is done in about the time that a worker takes to start.
_DRIVER_CANDIDATES = 30_000
_DRIVER_COMPARISONS = 50_000_000


def select(
    context: Context, keys: Sequence[SelectionKey], banks: Banks, publish: bool = True
) -> dict[SelectionKey, Selection]:
    """Computes the selections that the store lacks. Every bank given counts for leakage.

    With `publish`, `keys` must be all of the job's: selections/ and run.json are rewritten to describe them.
    """
    selections, failures = select_what_can_be(context, keys, banks, publish)
    raise_first("select", failures)
    return selections


def select_what_can_be(
    context: Context, keys: Sequence[SelectionKey], banks: Banks, publish: bool = True
) -> tuple[dict[SelectionKey, Selection], list[Failure]]:
    """Like `select`, but leaves out a key whose encoder or selector fails, and goes on with the others."""
    pools = CandidatePools(context, banks, keep=True)
    keys, unfilled = with_enough_pairs(context, keys, pools)
    selections = name_selections(context, keys, pools)
    _store_demos(context, selections, pools)
    missing = missing_selections(context, selections)
    key_of = {selection.shard: key for key, selection in selections.items()}
    shards = {key: shard for shard, key in key_of.items() if shard in missing}
    copies = stored_choices(context, shards, selections, pools, History(context, selections, pools))
    failures = _compute(context, _copy_whole(context, shards, copies), copies, pools)
    if failures:
        missing = missing_selections(context, selections)
        key_of = {shard: key for shard, key in key_of.items() if shard not in missing}
        selections = {key: selection for key, selection in selections.items() if selection.shard in key_of}
    if publish:
        record_metadata(context, keys, key_of, pools)
        record_weak_picks(context, selections, pools)
        publish_selections(context.store, selections)
    return selections, [*unfilled, *failures]


def with_enough_pairs(
    context: Context, keys: Sequence[SelectionKey], pools: CandidatePools
) -> tuple[list[SelectionKey], list[Failure]]:
    """Leaves out the keys for which a writer made too few pairs. Any other small pool is refused."""
    specs = context.job.counterfactuals
    kept = []
    failures: dict[str, Failure] = {}
    for key in keys:
        try:
            if key.shots:
                pools.check_size(key)
            kept.append(key)
        except UserError as error:
            written = [name for name in grid.banks_of(key.method, key.pool) if not specs[name].is_read]
            if not written:
                raise
            failures.setdefault(written[0], Failure(f"The bank {written[0]}", error))
    return kept, list(failures.values())


def missing_selections(context: Context, selections: Mapping[SelectionKey, Selection]) -> dict[str, int]:
    """Gives the shards that the store lacks, with the number of queries in each."""
    rows = {one.shard: len(context.targets[key.target].examples) for key, one in selections.items()}
    return MissingWork(context.store).find(rows).rows


def texts_to_embed(context: Context, keys: Sequence[SelectionKey], pools: CandidatePools) -> list[str]:
    examples = {}
    for key in filter(needs_embeddings, keys):
        examples[pools.of(key).shard] = pools.of(key).items
        if selector_class(parse_method(key.method)[0]).per_query:
            examples[context.queries(key).shard] = context.queries(key).examples
    return [text for some in examples.values() for text in shown_texts(context.job.task, originals_of(some))]


def needs_embeddings(key: SelectionKey) -> bool:
    return key.shots > 0 and selector_class(parse_method(key.method)[0]).needs_embeddings


def _store_demos(
    context: Context, selections: Mapping[SelectionKey, Selection], pools: CandidatePools
) -> None:
    key_of = {selection.demos: key for key, selection in selections.items()}
    for shard in context.store.missing(key_of):
        key = key_of[shard]
        context.store.write(shard, examples_to_table(demos_of(pools.of(key).items) if key.shots else []))


def _copy_whole(
    context: Context, shards: Mapping[SelectionKey, str], copies: Copies
) -> dict[SelectionKey, str]:
    """Stores the selections that have no query to choose for, and returns the others."""
    store = context.store
    whole = {key for key in shards if not _places_left(context, key, copies)}

    def write(key: SelectionKey) -> None:
        ids = [query.id for query in context.queries(key).examples]
        store.write(shards[key], with_choices([], copies[key], ids, store))

    with ThreadPoolExecutor(2 if store.output.is_local else 16) as threads:
        list(threads.map(write, whole))
    return {key: shard for key, shard in shards.items() if key not in whole}


def _places_left(context: Context, key: SelectionKey, copies: Copies) -> Sequence[int]:
    size = len(context.targets[key.target].examples)
    return places_left(size, copies[key]).tolist() if copies[key] else range(size)


def _compute(
    context: Context, shards: Mapping[SelectionKey, str], copies: Copies, pools: CandidatePools
) -> list[Failure]:
    """Embeds what is needed, then runs each selector where its `cost` says, or on the model that it asks."""
    texts = texts_to_embed(context, list(shards), pools)
    embeddings, failures = embed(context, texts) if texts else (None, [])
    if failures:
        shards = {key: shard for key, shard in shards.items() if not needs_embeddings(key)}
    on_driver: list[WorkItem] = []
    by_selector_and_pool = defaultdict[tuple[str, str], dict[SelectionKey, str]](dict)
    per_model: dict[ModelSelectionKey, str] = {}
    for key, shard in shards.items():
        if isinstance(key, ModelSelectionKey):
            per_model[key] = shard
        elif key.shots:
            by_selector_and_pool[parse_method(key.method)[0], pools.of(key).shard][key] = shard
        else:
            queries = context.queries(key).examples
            inputs = (Rows(context.store.put_examples(queries)),)
            on_driver.append(WorkItem(ZeroShotStep(shard), inputs, len(queries)))
    on_workers = defaultdict[str, list[WorkItem]](list)
    group_gpus = defaultdict[str, float](float)
    for (name, _), some in by_selector_and_pool.items():
        gpus = _gpus(context, name)
        item = _work_item(context, name, some, copies, pools)
        if not gpus and _is_quick(context, name, list(some), copies, pools):
            on_driver.append(item)
        else:
            group = "search" if selector_class(name).cost in ("trivial", "low") else f"search {name}"
            on_workers[group].append(item)
            group_gpus[group] = max(group_gpus[group], gpus)
    load = partial(SelectResources, embeddings)
    # These fail only by a mistake in the job, which is better corrected before anything is scored.
    context.compute_all("select", [WorkerGroup("select", load, on_driver)], on_driver=True)
    groups = [WorkerGroup(group, load, items, group_gpus[group]) for group, items in on_workers.items()]
    by_models = ModelSelections(context, per_model, copies, pools)
    failures += context.compute("select", groups + by_models.workers(embeddings))
    by_models.join()
    return failures


def _gpus(context: Context, name: str) -> float:
    """Returns the GPUs to reserve for a selector, and tells the user if it has to do without."""
    selector = selector_class(name)
    gpus = context.model(context.job.encoder, "encoder").gpus if selector.uses_encoder_gpus else 0
    gpus = gpus or own_gpus(context, name)
    if selector.gpus and not gpus:
        context.progress.say(f"The selector {name} asks for a GPU. There is none, so it runs on the CPU.")
    return gpus


def _is_quick(
    context: Context, name: str, keys: Sequence[SelectionKey], copies: Copies, pools: CandidatePools
) -> bool:
    """Whether the driver would be done with these keys before a worker had started."""
    selector = selector_class(name)
    if selector.cost != "low":
        return selector.cost == "trivial"
    candidates = len(pools.of(keys[0]).items)
    queries = sum({key.target: len(_places_left(context, key, copies)) for key in keys}.values())
    comparisons = candidates * queries if selector.per_query else 0
    return candidates <= _DRIVER_CANDIDATES and comparisons <= _DRIVER_COMPARISONS


def _work_item(
    context: Context, name: str, shards: Mapping[SelectionKey, str], copies: Copies, pools: CandidatePools
) -> WorkItem:
    """Gathers all that is asked of one selector over one pool."""
    job = context.job
    first = next(iter(shards))
    pool = pools.of(first)
    target_of = {key: context.queries(key).shard for key in shards}
    targets = {target_of[key]: context.queries(key).examples for key in shards}
    starts = dict(zip(targets, accumulate(map(len, targets.values()), initial=0), strict=False))
    requests = tuple(
        SelectionRequest(
            shard=shard,
            method=key.method,
            shots=key.shots,
            seed=key.seed,
            start=starts[target_of[key]],
            stop=starts[target_of[key]] + len(targets[target_of[key]]),
            leaks=pools.leaks(pool, key.target).shard,
            places=tuple(_places_left(context, key, copies)) if copies[key] else None,
            copies=copies[key],
        )
        for key, shard in shards.items()
    )
    paired = grid.bank_of(first.method) is not None
    step = SelectStep(name, job.selectors.get(name, {}), job.task, pool.shard, paired, requests)
    inputs = tuple(Rows(context.store.put_examples(queries)) for queries in targets.values())
    return WorkItem(step, inputs, sum(request.rows for request in requests))
