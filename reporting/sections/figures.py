"""The figures that compare methods, sources and conditions."""

from ..figures.charts import Chart, charts
from ..section import Section


class Figures(Section):
    title = "Figures"

    def charts(self) -> list[Chart]:
        return charts(self.numbers.under("none"), self.numbers.under("batch"))
