"""Runs the race's own rule on simulated grids or a finished output. It prints docs/racing.md's figures.

Usage:
  python benchmarks/race.py simulate [TRIALS]        how often the winner is within a point, and at what cost
  python benchmarks/race.py intervals [TRIALS]       whether a raced report's intervals and tests hold
  python benchmarks/race.py replay OUTPUT [REPLAYS]  the first, for a real grid that ran without `race`
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice, product
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from contrast_icl.core.cell import Cell
from contrast_icl.core.records import Dataset, Example, Pair
from contrast_icl.jobs.race.entrants import Entrants
from contrast_icl.jobs.race.rounds import standings_of
from contrast_icl.jobs.race.rule import Draw, Standing, rounds_of, stops
from contrast_icl.jobs.repeat.shards import read_dataset
from contrast_icl.jobs.stages.cell_shards import shard_rows
from contrast_icl.outputs.output import Output
from contrast_icl.reporting.statistics.answer import answers
from contrast_icl.reporting.statistics.candidates import Configuration, Measured, ScoredCell, candidate_of
from contrast_icl.reporting.statistics.estimates import Answer
from contrast_icl.reporting.statistics.sample import Sample
from contrast_icl.reporting.statistics.scoring import baseline_of
from contrast_icl.storage.store import Store
from contrast_icl.tasks.calibrations import CALIBRATIONS, as_matrix, calibrate
from contrast_icl.tasks.measures import CellMetrics
from contrast_icl.tasks.task import Task

WITHIN = 1
Rounds = Sequence[Sequence[Draw]]


class Predicted(NamedTuple):
    """A cell's predictions on its whole target."""

    whole: CellMetrics
    logprobs: Any
    shared_tokens: float
    """Of the prefix that its prompts have in common."""
    own_tokens: float
    """Of the rest of a prompt."""

    def on(self, rows: Any) -> CellMetrics:
        """What `measure` would give for these rows, in the parts that rank. It is many times faster."""
        whole = self.whole
        correct, said = (
            {name: own[rows] for name, own in of.items()} for of in (whole.correct, whole.predicted)
        )
        truth = whole.truth[rows] if len(whole.truth) else whole.truth
        for name in correct:
            if offsets := CALIBRATIONS[name].offsets:
                said[name] = calibrate(self.logprobs[rows], offsets(self.logprobs[rows]), said["none"])
                correct[name] = said[name] == truth
        return replace(whole, correct=correct, predicted=said, truth=truth, failed=whole.failed[rows])

    def tokens(self, sizes: Sequence[int]) -> float:
        """To score it on these growing samples. As in `plan`, each shard computes the prefix again."""
        return (
            sizes[-1] * self.own_tokens + sum(-(-n // shard_rows(False)) for n in sizes) * self.shared_tokens
        )


@dataclass
class Grid:
    task: Task
    targets: list[str]
    cells: dict[Cell, Predicted]
    baseline: str
    fixed: str | None = None

    @cached_property
    def entrants(self) -> Entrants:
        return Entrants.among(list(self.cells), self.baseline)

    def standings(self, key: Configuration, draws: Sequence[Draw] | None = None) -> list[Standing]:
        measured = [
            (target, Measured.of(own.on(draws[place].rows) if draws else own.whole, self.task.ranked_by))
            for place, target in enumerate(self.targets)
            for own in (self.cells[cell] for cell in self.entrants.cells[key] if cell.target == target)
        ]
        return standings_of(measured, self.fixed)

    def race(self, rounds: Rounds) -> tuple[dict[Configuration, int], int]:
        """The last round of each configuration that stopped, and how many rounds there were."""
        held = []

        def score(running: Sequence[Configuration], number: int) -> dict[Configuration, list[Standing]]:
            held.append(number)
            return {key: self.standings(key, rounds[number]) for key in running}

        return stops(list(self.entrants.cells), self.entrants.finishers, rounds, score, WITHIN), len(held)

    @cached_property
    def scores(self) -> dict[Configuration, float]:
        """Each configuration's on all queries, under its best calibration."""
        return {
            key: float(np.mean([one.scores.mean(1) for one in self.standings(key)], 0).max())
            for key in self.entrants.cells
        }

    def outcome(self, rounds: Rounds) -> tuple[float, ...]:
        """Whether the winner is within a point; and the shares of predictions, tokens and finishers."""
        stopped, held = self.race(rounds)
        winner = max(score for key, score in self.scores.items() if key not in stopped)
        spent, full = np.zeros(3), np.zeros(3)
        for key, cells in self.entrants.cells.items():
            for cell in cells:
                own, place = self.cells[cell], self.targets.index(cell.target)
                n = len(own.whole.failed)
                sizes = {len(draws[place].rows) for draws in rounds[: stopped.get(key, held - 1) + 1]}
                sizes = sorted(sizes if key in stopped else sizes | {n})
                spent += sizes[-1], own.tokens(sizes), n * (key in self.entrants.finishers)
                full += n, own.tokens([n]), n
        return winner >= max(self.scores.values()) - WITHIN / 100 - 1e-12, *(spent / full)


@dataclass(frozen=True)
class Scenario:
    """Two labels. A prediction is right if its configuration's skill plus normal noise is above 0."""

    name: str
    methods: int = 6
    variants: int = 6
    shots: int = 1
    """How many numbers of shots, besides zero."""
    seeds: int = 3
    queries: int = 2000
    spread: float = 0.15
    """The standard deviation of the skills. One point of accuracy is about 0.035."""
    ties: int = 0
    """So many of the best lie within about two points."""
    lead: float = 0
    """Added to the best's skill."""
    seed_luck: float = 0.05
    bias: float = 0.2
    """The standard deviation of a configuration's shift toward one label, and of a seed's."""
    shared: float = 0.7
    """The share of the noise that a query has for all. Half of the rest is the same under every seed."""
    metric: str = "accuracy"
    rare: float = 0.5

    @cached_property
    def task(self) -> Task:
        return Task.model_validate({"base": "sentiment", "metric": self.metric})

    @cached_property
    def truth(self) -> Any:
        return (np.random.default_rng(0).random(self.queries) < self.rare).astype(np.intp)

    @cached_property
    def rounds(self) -> Rounds:
        examples = (Example(str(row), ("",), self.task.labels[label]) for row, label in enumerate(self.truth))
        return rounds_of([Dataset("target", tuple(examples))], self.task)

    @cached_property
    def settings(self) -> list[Cell]:
        """A cell of each configuration. The last is zero shots."""
        axes = product(range(self.variants), range(self.methods), range(1, self.shots + 1))
        cells = [Cell("m", "s", "target", f"m{m}", shots, 0, variant=f"v{v}") for v, m, shots in axes]
        return [*cells, replace(cells[0], shots=0)]

    def skills(self, rng: np.random.Generator) -> tuple[Any, Any]:
        """Each configuration's skill, and its shift toward one label."""
        skills = rng.normal(0.8, self.spread, len(self.settings))
        skills[-1] -= 0.3
        order = np.argsort(-skills)
        skills[order[: self.ties]] = skills.max() - rng.uniform(0, 0.07, self.ties)
        skills[order[0]] += self.lead
        return skills, rng.normal(0, self.bias, len(skills))

    def true_accuracies(self, skills: Any, leans: Any) -> Any:
        """Without calibration, on endless queries and seeds."""
        noise = np.full(len(skills), (1 + self.seed_luck**2 + self.bias**2) ** 0.5)
        noise[-1] = 1
        return sum(
            share * special.ndtr((skills + sign * leans) / noise)
            for sign, share in ((1, self.rare), (-1, 1 - self.rare))
        )

    def grid(self, rng: np.random.Generator, skills: Any, leans: Any, fixed: str | None = None) -> Grid:
        def noise(share: float, *shape: int) -> Any:
            return share**0.5 * rng.standard_normal((*shape, self.queries), np.float32)

        count, own, truth = len(skills), (1 - self.shared) / 2, self.truth
        luck, lean = (rng.normal(0, size, (count, self.seeds, 1)) for size in (self.seed_luck, self.bias))
        luck[-1] = lean[-1] = 0
        evidence = (
            skills[:, None, None]
            + luck
            + noise(self.shared)
            + noise(own, count, 1)
            + noise(own, count, self.seeds)
        )
        margins = evidence * (2 * truth - 1) + leans[:, None, None] + lean
        shares = dict(zip(self.task.labels, np.bincount(truth) / len(truth), strict=True))
        cells = {}
        for setting, seeds in zip(self.settings, margins, strict=True):
            for seed, margin in enumerate(seeds if setting.shots else seeds[:1]):
                said = {"none": margin > 0} | ({} if fixed else {"batch": margin > margin.mean()})
                said = {name: own.astype(np.intp) for name, own in said.items()}
                correct = {name: own == truth for name, own in said.items()}
                whole = CellMetrics({}, correct, shares, np.zeros(len(truth), bool), truth, said)
                logprobs = np.column_stack([np.zeros(len(truth)), margin])
                cells[replace(setting, seed=seed)] = Predicted(whole, logprobs, 500 * bool(setting.shots), 30)
        return Grid(self.task, ["target"], cells, "m0", fixed)


SCENARIOS = [
    Scenario("Scores with a standard deviation of 4 points"),
    Scenario("Near ties: six within 2 points of the best", ties=6),
    Scenario("Five seeds, with a standard deviation of about 6 points", seeds=5, seed_luck=0.2, bias=0.6),
    Scenario("One seed", seeds=1),
    Scenario("Macro-F1, with 10% of one label", metric="macro-f1", rare=0.1, seeds=2),
    Scenario("Balanced accuracy, likewise", metric="balanced-accuracy", rare=0.1, seeds=2),
    Scenario("120 configurations, 5,000 queries", methods=10, variants=12, queries=5000, seeds=1),
    Scenario("Errors that differ much between configurations", shared=0.3, seeds=1),
    Scenario("All nearly tied: a standard deviation of 1 point", spread=0.04),
    Scenario("Six methods at six numbers of shots", variants=1, shots=6),
]
FOR_INTERVALS = [
    Scenario("All equal, one seed", seeds=1, spread=0, seed_luck=0, bias=0),
    Scenario("All equal", spread=0, bias=0),
    Scenario("Near ties", ties=6),
    Scenario("Seeds that matter", seeds=5, seed_luck=0.2, bias=0.6, ties=6),
    Scenario("One is 5 points ahead", seeds=5, lead=0.2, bias=0.1),
]


def simulate(trials: int = 300) -> None:
    print("| Grid | Within a point | Predictions | Tokens | Always finish |\n|---|--:|--:|--:|--:|")
    for scenario in SCENARIOS:
        rng = np.random.default_rng(1)
        found = [scenario.grid(rng, *scenario.skills(rng)).outcome(scenario.rounds) for _ in range(trials)]
        print(f"| {scenario.name} |", *(f"{share:.1%} |" for share in np.mean(found, 0)), flush=True)


def reported(scenario: Scenario, grid: Grid, is_raced: bool = True) -> tuple[Answer, list[list[ScoredCell]]]:
    """The report's answer, and the cells of each configuration that stopped."""
    rounds = scenario.rounds
    stopped = grid.race(rounds)[0] if is_raced else {}
    rows = [np.arange(scenario.queries), *(draw.rows for (draw,) in rounds)]
    ids = [None, *(frozenset(map(str, own)) for own in rows[1:])]
    samples = [Sample.of(own, scenario.truth[own], len(rows) if at else 1) for at, own in enumerate(rows)]

    def measured(cell: Cell, queries: frozenset[str] | None) -> Measured:
        return Measured.of(grid.cells[cell].on(rows[ids.index(queries)]), scenario.metric)

    def scored(cell: Cell, at: int) -> ScoredCell:
        metrics, *scores = measured(cell, ids[at])
        described = (scenario.seeds == 1 or not cell.shots, samples[at], {}, scenario.metric)
        return ScoredCell(cell, metrics, *described, *scores, True, ids[at], cache(partial(measured, cell)))

    cells = {
        key: [scored(cell, stopped.get(key, -1) + 1) for cell in own]
        for key, own in grid.entrants.cells.items()
    }
    (answer,) = answers([one for own in cells.values() for one in own], scenario.metric, grid.fixed)
    return answer, [cells[key] for key in stopped]


def checks(scenario: Scenario, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    """Runs one race, and sets its report beside the truth."""
    skills, leans = scenario.skills(rng)
    grid = scenario.grid(rng, skills, leans, "none")
    truths = dict(zip(grid.entrants.cells, scenario.true_accuracies(skills, leans), strict=True))
    answer, stopped = reported(scenario, grid)
    best, *others = answer.placings
    truth = truths[best.configuration]
    for one in (one for one in others if one.stopped_at and one.gap):
        yield "Stopped, covered", one.low <= truths[one.configuration] <= one.high
    for cells in stopped:
        plain = candidate_of([replace(one, sample=replace(one.sample, looks=1)) for one in cells], "none")
        own = next(truths[key] for key, same in grid.entrants.cells.items() if cells[0].cell in same)
        yield "Without widening", (found := plain.interval()).low <= own <= found.high
    for one in (one for one in others if one.stopped_at and one.gap):
        yield "Its gap, covered", one.gap.low <= truth - truths[one.configuration] <= one.gap.high
    yield "Winner, covered", best.low <= truth <= best.high
    yield "False lead", any(one.is_behind and truths[one.configuration] >= truth for one in others)
    yield "Expected less true", best.mean - answer.optimism - truth
    if scenario.lead and answer.to_settle:
        size = answer.to_settle[0]
        larger = replace(
            scenario, seeds=size.seeds or scenario.seeds, queries=size.examples or scenario.queries
        )
        if larger.seeds * larger.queries <= 60_000:
            yield "Settled", reported(larger, larger.grid(rng, skills, leans, "none"), False)[0].is_clear


def intervals(trials: int = 200) -> None:
    names = ["Stopped, covered", "Without widening", "Its gap, covered", "Winner, covered", "False lead"]
    names += ["Expected less true", "Settled"]
    print("| Grid |", *(f"{name} |" for name in names), f"\n|---|{'--:|' * len(names)}")
    for scenario in FOR_INTERVALS:
        rng = np.random.default_rng(2)
        found = [check for _ in range(trials) for check in checks(scenario, rng)]
        values = ([value for own, value in found if own == name] for name in names)
        print(
            f"| {scenario.name} |", *(f"{np.mean(own):.1%} |" if own else "|" for own in values), flush=True
        )


def stored_grid(output: Output) -> Grid:
    """Cells with the same prompts are scored once, and so count once."""
    if len(output.finished_cells) < len(output.cells) or any(own["stopped"] for own in output.cells.values()):
        sys.exit("A replay needs a finished output that has no stopped cell.")
    cells = {}
    for cell in (cell for cell in output.cells if cell.shots or cell.method == baseline_of(output)):
        table = output.cell_table(cell)
        whole = output.presentation(cell).task.kind.measure(table)
        logprobs = as_matrix(table["logprobs"], len(whole.label_shares)) if "batch" in whole.correct else None
        first = list(islice(output.prompts(cell), 16))
        common = len(commonprefix([row["prompt"] for row in first])) / len(first[0]["prompt"])
        shared = common * (first[0]["prompt_tokens"] or 0)
        cells[cell] = Predicted(whole, logprobs, shared, (whole.metrics["prompt_tokens"] or 1) - shared)
    targets = list(dict.fromkeys(cell.target for cell in cells))
    return Grid(output.task, targets, cells, baseline_of(output), output.run["job"].get("fixed_calibration"))


def shuffled_rounds(output: Output, targets: Sequence[str], replays: int) -> Iterator[Rounds]:
    """The first has the job's own draws. Each other has those of the targets in a random order of rows."""
    examples = [output.examples(name) for name in targets]
    pairs = [
        tuple(Pair(own[first], own[second]) for first, second in output.pair_ids(name))
        for name, own in zip(targets, examples, strict=True)
    ]
    rows = [list(own.values()) for own in examples]
    drawn = {}
    for shard in output.run.get("inputs", {}).values():
        with suppress(KeyError):  # A file of pairs is no data set.
            if found := read_dataset(Store(output.folder), shard, ()):
                drawn[found[0].shard] = found[0].drawn
    for replay in range(replays):
        rng = np.random.default_rng(replay)
        orders = [rng.permutation(len(own)) if replay else np.arange(len(own)) for own in rows]
        shuffled = [
            Dataset("", tuple(own[row] for row in order), pairs=paired)
            for own, order, paired in zip(rows, orders, pairs, strict=True)
        ]
        if not replay:
            shuffled = [replace(data, drawn=drawn.get(data.shard, ())) for data in shuffled]
        yield [
            [replace(draw, rows=order[draw.rows]) for draw, order in zip(draws, orders, strict=True)]
            for draws in rounds_of(shuffled, output.task)
        ]


def replay(location: str, replays: int = 200) -> None:
    output = Output(location)
    grid = stored_grid(output)
    found = np.array([grid.outcome(rounds) for rounds in shuffled_rounds(output, grid.targets, replays)])
    scores = sorted(grid.scores.values(), reverse=True)
    queries = sum(len(output.examples(name)) for name in grid.targets)
    print(f"{len(scores)} configurations, {len(grid.cells)} cells, {queries:,} queries, {replays} replays.")
    print("The best scores:", *(f"{score:.1%}" for score in scores[:6]), f"The worst: {scores[-1]:.1%}")
    print("| Within a point | Predictions | Tokens | Always finish |\n|--:|--:|--:|--:|")
    print("|", *(f"{share:.1%} |" for share in found.mean(0)))


if __name__ == "__main__":
    commands: dict[str, Any] = {"simulate": simulate, "intervals": intervals, "replay": replay}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*(int(word) if word.isdigit() else word for word in sys.argv[2:]))
