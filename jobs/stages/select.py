"""The select stage: chooses demonstrations for every selection key, most of them once for all models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, product

from ...core.cell import SelectionKey, newer_values
from ...core.errors import UserError
from ...core.records import examples_to_table
from ...selectors.base import ModelSelectionKey, Selection
from ...selectors.bm25 import BM25
from ...selectors.choosing.chooser import demos_of, originals_of, shown_texts
from ...selectors.choosing.steps import SelectionRequest, SelectResources, SelectStep, ZeroShotStep
from ...selectors.registry import (
    is_deterministic,
    is_unrelated,
    parse_method,
    picks_for,
    selector_class,
    selector_identity,
    selector_options,
)
from ...selectors.votek import VoteKOptions
from ...storage.keys import shard_name
from ...storage.store import examples_shard
from ...workers.work import Failure, Rows, WorkerGroup, WorkItem
from ..config import grid
from ..run.context import Context, raise_first
from .embed import embed
from .missing import MissingWork
from .select_files import publish_selections, record_metadata
from .select_models import ModelSelections, check_models, model_identity
from .select_pools import UNICODE_WORDS, Banks, CandidatePools, all_plain, check_room
from .select_warnings import record_weak_picks

# Up to these sizes, a selector of low cost is done in about the time that a worker takes to start.
_DRIVER_CANDIDATES = 30_000
_DRIVER_COMPARISONS = 50_000_000


def check(context: Context) -> None:
    """Refuse what is wrong with the methods, or needs more than the hardware has, before any model loads."""
    check_methods(context)
    check_gpus(context)


def check_gpus(context: Context) -> None:
    for name in {parse_method(key.method)[0] for key in grid.selection_keys(context.job) if key.shots}:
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
    if not job.target_names:
        return
    for method, shots in product(job.methods, job.shots):
        name = parse_method(method)[0]
        options = selector_options(name, job.selectors.get(name))
        options.check_count(picks_for(method, shots))
        for seed in job.seeds if shots else ():
            options.check_seed(seed)
        gpus = selector_class(name).gpus
        if not isinstance(gpus, int | float) or not (0 <= gpus <= 1 or (gpus > 1 and gpus % 1 == 0)):
            raise UserError(
                f"The selector {name} has gpus = {gpus!r}. Make it a share of one, such as 0.5, or a whole "
                "number."
            )
        if shots and selector_class(name).needs_embeddings:
            context.model(job.encoder, "encoder")
    known = _example_ids(context)
    for name in dict.fromkeys(parse_method(method)[0] for method in job.methods):
        selector_options(name, job.selectors.get(name)).check_ids(known)
    for note in context.shortcuts.notes():
        context.progress.say(note)
    for key in grid.selection_keys(job):
        check_room(context, key)
    check_models(context)


def _example_ids(context: Context) -> dict[str, None]:
    """Lists the ids that a pool can hold: those of the sources, and of the originals in human banks."""
    banks = [name for name, spec in context.job.counterfactuals.items() if spec.is_human]
    examples = [example for data in context.sources.values() for example in data.examples]
    examples += [
        pair.original for bank in banks for pair in context.held_out.others(context.pairs(bank).pairs)
    ]
    return dict.fromkeys(example.id for example in examples)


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
    for key in keys:
        if key.shots:
            pools.check_size(key)
    selections = name_selections(context, keys, pools)
    _store_demos(context, selections, pools)
    missing = missing_selections(context, selections)
    key_of = {selection.shard: key for key, selection in selections.items()}
    failures = _compute(context, {key: shard for shard, key in key_of.items() if shard in missing}, pools)
    if failures:
        missing = missing_selections(context, selections)
        key_of = {shard: key for shard, key in key_of.items() if shard not in missing}
        selections = {key: selection for key, selection in selections.items() if selection.shard in key_of}
    if publish:
        record_metadata(context, keys, key_of, pools)
        record_weak_picks(context, selections, pools)
        publish_selections(context.store, selections)
    return selections, failures


def name_selections(
    context: Context, keys: Sequence[SelectionKey], pools: CandidatePools
) -> dict[SelectionKey, Selection]:
    """Names each key's shard in the store, without computing it. A key whose bank is absent is left out."""
    job = context.job

    @cache
    def identity(name: str) -> tuple[object, ...]:
        encoder = context.model(job.encoder, "encoder") if selector_class(name).needs_embeddings else None
        return selector_identity(name, job.selectors.get(name), encoder, context.code_hash)

    identity_of_model = cache(partial(model_identity, context))

    @cache
    def is_plain(shortcut: str, target: str) -> bool:
        return all_plain(context.shortcuts.queries(shortcut, target).examples)

    selections = {}
    for key in keys:
        target = context.queries(key).hash
        if not key.shots:
            selections[key] = Selection(shard_name("selections", target), examples_shard([]), False)
        elif not pools.absent_banks(key):
            name, partner = parse_method(key.method)
            selector = selector_class(name)
            pool = pools.of(key)
            inputs = (target, pool.shard, pools.leaks(pool, key.target).hash, job.task.keep_break_tags)
            seed = None if is_deterministic(key.method, job.selectors.get(name)) else key.seed
            settings = (identity(name), partner and is_unrelated(key.method), key.shots, seed)
            splits_queries = issubclass(selector, BM25)
            splits_pool = splits_queries or is_unrelated(key.method)
            if (splits_pool and not pool.is_plain) or (
                splits_queries and not is_plain(key.shortcut, key.target)
            ):
                settings = (*settings, UNICODE_WORDS)
            options = selector_options(name, job.selectors.get(name))
            if isinstance(options, VoteKOptions) and options.is_lowered_for(len(pool.items)):
                settings = (*settings, {"neighbours": "half"})
            if isinstance(key, ModelSelectionKey):
                settings = (*settings, identity_of_model(key.model))
            # A shortcut counts by the pool and the queries that it makes.
            shard = shard_name("selections", *inputs, *settings, *newer_values(key, "shortcut"))
            selections[key] = Selection(shard, pool.shard, selector.per_query)
    return selections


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


def _compute(context: Context, shards: Mapping[SelectionKey, str], pools: CandidatePools) -> list[Failure]:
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
        item = _work_item(context, name, some, pools)
        if not gpus and _is_quick(context, name, list(some), pools):
            on_driver.append(item)
        else:
            group = "search" if selector_class(name).cost in ("trivial", "low") else f"search {name}"
            on_workers[group].append(item)
            group_gpus[group] = max(group_gpus[group], gpus)
    load = partial(SelectResources, embeddings)
    # These fail only by a mistake in the job, which is better corrected before anything is scored.
    context.compute_all("select", [WorkerGroup("select", load, on_driver)], on_driver=True)
    groups = [WorkerGroup(group, load, items, group_gpus[group]) for group, items in on_workers.items()]
    by_models = ModelSelections(context, per_model, pools)
    failures += context.compute("select", groups + by_models.workers(embeddings))
    by_models.join()
    return failures


def _gpus(context: Context, name: str) -> float:
    """Returns the GPUs to reserve for a selector, and tells the user if it has to do without."""
    selector = selector_class(name)
    gpus = context.model(context.job.encoder, "encoder").gpus if selector.uses_encoder_gpus else 0
    gpus = gpus or _own_gpus(context, name)
    if selector.gpus and not gpus:
        context.progress.say(f"The selector {name} asks for a GPU. There is none, so it runs on the CPU.")
    return gpus


def _own_gpus(context: Context, name: str) -> float:
    """Returns the GPUs that a selector's class asks for, or 0 on hardware that has none."""
    wanted = selector_class(name).gpus
    return wanted if wanted and context.runner.hardware.gpus else 0


def _is_quick(context: Context, name: str, keys: Sequence[SelectionKey], pools: CandidatePools) -> bool:
    """Whether the driver would be done with these keys before a worker had started."""
    selector = selector_class(name)
    if selector.cost != "low":
        return selector.cost == "trivial"
    candidates = len(pools.of(keys[0]).items)
    queries = sum(len(context.targets[target].examples) for target in {key.target for key in keys})
    comparisons = candidates * queries if selector.per_query else 0
    return candidates <= _DRIVER_CANDIDATES and comparisons <= _DRIVER_COMPARISONS


def _work_item(
    context: Context, name: str, shards: Mapping[SelectionKey, str], pools: CandidatePools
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
        )
        for key, shard in shards.items()
    )
    paired = grid.bank_of(first.method) is not None
    step = SelectStep(name, job.selectors.get(name, {}), job.task, pool.shard, paired, requests)
    inputs = tuple(Rows(context.store.put_examples(queries)) for queries in targets.values())
    return WorkItem(step, inputs, sum(request.stop - request.start for request in requests))
