"""A sample of the prompts, since no metric shows how they read."""

from typing import Any

from ...core.cell import NEWER_AXES, key_of
from ...core.errors import UserError
from ...core.grouping import grouped
from ..section import Section

_PROMPTS = 16


class Prompts(Section):
    title = "Prompts"
    template = """{% for row in section.sample() %}
    <details{{ " open" if loop.first }}><summary>{{ row | describe }}, seed {{ row.seed }}</summary>
      <pre tabindex="0">{{ row.prompt }}</pre>
      {% if row.get("contexts") %}
      <p class="caption">For each label in turn, it goes on:</p><pre>{{ row | endings | join("\\n") }}</pre>
      {% endif %}
      <p class="caption">Example {{ row.example_id }} is {{ row.label }};
        the model said {{ row.prediction or "no label" }}. Shots used: {{ row.shots_used }}.
        {% if row.prompt_tokens %}Tokens: {{ row.prompt_tokens }}.{% endif %}</p>
    </details>
    {% else %}
    {% if section.cells %}<p>The prompts are kept in store/, which this folder lacks.</p>{% endif %}
    {% endfor %}"""

    def sample(self) -> list[dict[str, Any]]:
        """The first prompt of each kind, at its most shots. Empty if the output has no store/."""
        names = ["method", "overflow", *(axis.name for axis in NEWER_AXES)]
        kinds = grouped(self.output.finished_cells, lambda cell: key_of(cell, names))
        cells = [max(same, key=lambda cell: cell.shots) for same in kinds.values()][:_PROMPTS]
        try:
            return [cell.as_dict() | next(self.output.prompts(cell)) for cell in cells]
        except UserError:
            return []
