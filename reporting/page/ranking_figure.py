"""The first screen's figure: where each mark of the ranking stands, for the template to draw."""

import math
from dataclasses import dataclass

from ..sections.answer import shortlist
from ..statistics.estimates import Answer, Placing

_ROWS = 9


@dataclass(frozen=True)
class RankingFigure:
    rows: list[Placing]
    ticks: range
    """In percent. The first and the last are the ends of the scale."""

    def at(self, share: float) -> str:
        """An accuracy's place on the scale, as a CSS length."""
        return f"{100 * (100 * share - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def ranking_figure(answer: Answer) -> RankingFigure:
    rows = shortlist(answer, _ROWS)
    if answer.zero_shots and not any(row.method == answer.zero_shots.method for row in rows):
        rows[-1] = answer.zero_shots
    shares = [share for row in rows for share in (row.accuracy, row.uncalibrated)]
    shares += [share for row in rows if not row.few_seeds for share in (row.low, row.high)]
    if answer.commonest is not None:
        shares.append(answer.commonest)
    low = 100 * min(shares)
    high = 100 * max(shares)
    step = next(step for step in (1, 2, 5, 10, 20) if high - low <= 6 * step)
    first = step * math.floor(low / step)
    last = max(step * math.ceil(high / step), first + step)
    return RankingFigure(rows, range(first, last + 1, step))
