"""The figures that compare methods, sources and conditions."""

from ..figures.charts import Chart, charts
from ..section import Section


class Figures(Section):
    title = "Figures"

    def charts(self) -> list[Chart]:
        numbers = self.numbers
        return charts(
            numbers.shown, [one for name in numbers.calibrations[1:] for one in numbers.under(name)]
        )
