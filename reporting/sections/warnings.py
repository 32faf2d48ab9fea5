"""The cells that are missing, and those whose numbers should not be taken at face value."""

from collections.abc import Iterator

from ...core.formatting import counted
from ..flags import MEANINGS
from ..formatting import describe
from ..section import Finding, Section
from ..statistics.estimates import Summary


class Warnings(Section):
    title = "Warnings"
    template = """{% if section.numbers.missing %}
    <details open><summary><b>Missing cells</b> Run the job again to finish them.</summary>
      <ul>{% for line in section.numbers.missing | missing_cells %}<li>{{ line }}</li>{% endfor %}</ul>
    </details>
    {% endif %}
    {% for flag, meaning, found in section.flagged() if found %}
    <details id="flag-{{ flag | replace(' ', '-') }}">
      <summary><b class="flags">{{ flag }} ({{ found | length }})</b> {{ meaning }}</summary><ul>
      {% for one in found %}<li>{{ one.axes | describe }}: <b>{{ one.warnings[flag] }}</b></li>{% endfor %}
    </ul></details>
    {% endfor %}"""

    def flagged(self) -> Iterator[tuple[str, str, list[Summary]]]:
        for flag, meaning in MEANINGS.items():
            yield flag, meaning, [one for one in self.numbers.under("none") if flag in one.warnings]

    def findings(self) -> Iterator[Finding]:
        rows = self.numbers.rows
        for flags, what, meaning in (
            (
                {"constant", "near-constant"},
                "gave nearly every example one label",
                "That shows bias, not skill.",
            ),
            ({"cut"}, "ran under a policy that cuts prompts", "They are left out of the findings above."),
            ({"judge"}, "used a bank whose judge was trained on the target", "They may be flattered."),
        ):
            if count := sum(bool(flags & row["warnings"].keys()) for row in rows):
                yield f"{count} of {counted(len(rows), 'cell')} {what}.", meaning
        if short := [row for row in rows if "fewer shots" in row["warnings"]]:
            worst = min(short, key=lambda row: row["shots_used"] / row["shots"])
            yield (
                f"{len(short)} of {counted(len(rows), 'cell')} used fewer shots than asked for.",
                f"The fewest is {worst['shots_used']:.1f} on average: {describe(worst)}.",
            )
