// The browser for single predictions. predictions.py packs its data. Users' text is only ever set as text.
"use strict";

const PAGE_SIZE = 10;
const NO_LABEL = "(no answer)";
const part = (name) => document.getElementById(`browser-${name}`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const distinct = (values) => [...new Set(values)];

// Names an option as a spreadsheet does a column: A to Z, then AA.
const letter = (place) => (place >= 26 ? letter(Math.floor(place / 26) - 1) : "") + String.fromCharCode(65 + (place % 26));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tableRow(tag, values) {
  return element("tr", {}, ...values.map((value) => element(tag, { className: "name" }, value)));
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Each score's probability among the scores. One that is missing gets none.
function probabilities(scores) {
  const top = Math.max(...scores.filter((score) => score !== null));
  const weights = scores.map((score) => (score === null ? 0 : Math.exp(score - top)));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return weights.map((weight) => (total ? weight / total : 0));
}

class Browser {
  constructor(data) {
    this.data = data;
    this.form = part("filters");
    const values = data.axes.map((axis) => [axis, distinct(data.cells.map((cell) => cell.at[axis]))]);
    this.values = new Map(values.filter(([, found]) => found.length > 1));
    this.byPlace = new Map(data.cells.map((cell) => [this.key(cell.at), cell]));
    this.addFilters();
    this.form.addEventListener("input", () => this.filter());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    part("previous").addEventListener("click", () => this.select((this.page() - 1) * PAGE_SIZE));
    part("next").addEventListener("click", () => this.select((this.page() + 1) * PAGE_SIZE));
    part("rows").addEventListener("keydown", (event) => this.step(event));
    this.filter();
  }

  // A filter's options stand for `choices` by their place, since values may be numbers or any text.
  addFilters() {
    const { cells, labels, start } = this.data;
    this.choices = {};
    const add = (row, name, title, choices, first, text = String) => {
      this.choices[name] = choices;
      const select = element("select", { name }, ...choices.map((choice, i) => new Option(text(choice), i)));
      if (first) select.prepend(new Option(first, -1));
      select.value = Math.max(choices.indexOf(start[name]), first ? -1 : 0);
      part(row).append(element("label", {}, title, select));
    };
    for (const [axis, values] of this.values) add("cells", axis, axis, values, "all");
    add("cells", "calibration", "calibration", distinct(cells.flatMap((cell) => Object.keys(cell.said))));
    if (labels.length) {
      add("kinds", "truth", "true label", labels, "any");
      add("kinds", "said", "prediction", labels, "any");
    }
    const others = [...this.values]
      .filter(([axis]) => axis !== "target")
      .sort(([first], [second]) => (second === "method") - (first === "method"))
      .flatMap(([axis, values]) => values.map((value) => [axis, value]));
    if (others.length) add("kinds", "rival", "disagrees with", others, "–", (other) => other.join(" "));
  }

  chosen(name) {
    return this.choices[name]?.[this.form.elements[name].value];
  }

  key(at) {
    return JSON.stringify(this.data.axes.map((axis) => at[axis]));
  }

  // The cell that differs from this one on one axis. A deterministic cell stands for every seed.
  rivalOf(cell, [axis, value]) {
    const at = { ...cell.at, seed: this.chosen("seed") ?? cell.at.seed, [axis]: value };
    const withSeed = (seed) => this.byPlace.get(this.key({ ...at, seed }));
    return withSeed(at.seed) ?? this.values.get("seed")?.map(withSeed).find((one) => one?.deterministic);
  }

  describe(cell, axes = [...this.values.keys()]) {
    const shown = axes.filter((axis) => axis !== "seed" || !cell.deterministic);
    const named = (axis) => (["model", "method"].includes(axis) ? cell.at[axis] : `${axis} ${cell.at[axis]}`);
    return shown.map((axis) => (axis === "shots" ? counted(cell.at.shots, "shot") : named(axis))).join(", ");
  }

  filter() {
    const { cells, examples, texts } = this.data;
    const calibration = (this.calibration = this.chosen("calibration"));
    const [truth, said, other] = ["truth", "said", "rival"].map((name) => this.chosen(name));
    const { wrong, search, within } = this.form.elements;
    const sought = search.value.trim().toLowerCase();
    const has = (text) => text.toLowerCase().includes(sought);
    const lines = sought && within.checked ? texts.map(has) : [];
    const fixed = [...this.values.keys()].map((axis) => [axis, this.chosen(axis)]);
    this.open = fixed.filter(([, value]) => value === undefined).map(([axis]) => axis);
    const isChosen = (cell) =>
      fixed.every(([axis, value]) => value === undefined || cell.at[axis] === value || (axis === "seed" && cell.deterministic));
    const chosen = cells.filter((cell) => cell.said[calibration] && isChosen(cell));

    this.rows = [];
    for (const [target, own] of Object.entries(examples)) {
      const pairs = chosen.filter((cell) => cell.at.target === target).map((cell) => [cell, other && this.rivalOf(cell, other)]);
      own.forEach(([id, text], i) => {
        const isFound = has(text) || id.toLowerCase() === sought;
        for (const [cell, rival] of pairs) {
          const prediction = cell.said[calibration][i];
          if (wrong.checked && cell.right[calibration][i]) continue;
          if ((truth && cell.label[i] !== truth) || (said && prediction !== said)) continue;
          if (other && (!rival?.said[calibration] || rival.said[calibration][i] === prediction)) continue;
          if (isFound || cell.prompt[i]?.some((line) => lines[line])) this.rows.push({ cell, rival, i, id, text });
        }
      });
    }
    this.held = chosen.reduce((sum, cell) => sum + cell.label.length, 0);
    this.showConfusion(chosen);
    this.select(0);
  }

  page() {
    return Math.floor(this.selected / PAGE_SIZE);
  }

  step(event) {
    const next = this.selected + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!this.rows[next]) return;
    event.preventDefault();
    this.select(next);
  }

  select(selected) {
    this.selected = selected;
    const first = this.page() * PAGE_SIZE;
    const shown = this.rows.slice(first, first + PAGE_SIZE);
    const other = this.chosen("rival");
    const headings = ["Example", "True", "Predicted", ...(other ? [other.join(" ")] : [])];
    const body = shown.map(({ cell, rival, i, id, text }, offset) => {
      const where = element("small", {}, [id, this.describe(cell, this.open)].filter(Boolean).join(" · "));
      const example = element("div", {}, element("div", { className: "clipped", dir: "auto" }, text.slice(0, 300)), where);
      const verdicts = [cell, rival].filter(Boolean).map((one) => this.verdict(one, i));
      const row = tableRow("td", [example, this.named(cell, i, cell.label[i]), ...verdicts]);
      row.classList.toggle("selected", first + offset === selected);
      row.addEventListener("click", () => this.select(first + offset));
      return row;
    });
    part("rows").replaceChildren(element("thead", {}, tableRow("th", headings)), element("tbody", {}, ...body));
    const range = shown.length ? `. Showing ${first + 1} to ${first + shown.length}.` : ".";
    part("count").textContent = `${this.rows.length.toLocaleString("en")} of ${counted(this.held, "prediction")} in these cells${range}`;
    part("previous").disabled = first === 0;
    part("next").disabled = first + PAGE_SIZE >= this.rows.length;
    const { cell, rival, i } = this.rows[selected] ?? {};
    part("detail").replaceChildren(...[cell, rival].filter(Boolean).map((one) => this.detail(one, i)));
    for (const prompt of part("detail").querySelectorAll("pre")) prompt.scrollTop = prompt.scrollHeight;
  }

  options(cell, i) {
    return this.data.examples[cell.at.target][i].slice(2);
  }

  // A label or an answer as it is shown. An option's letter comes with its text.
  named(cell, i, label) {
    const text = this.options(cell, i).find((_, place) => letter(place) === label);
    return text === undefined ? (label ?? NO_LABEL) : `${label}. ${text}`;
  }

  verdict(cell, i) {
    const isRight = cell.right[this.calibration][i];
    const said = this.named(cell, i, cell.said[this.calibration][i]);
    return element("span", { className: isRight ? "right" : "wrong" }, `${isRight ? "✓" : "✗"}\u00a0${said}`);
  }

  detail(cell, i) {
    const { labels, texts } = this.data;
    const title = this.describe(cell) || cell.at.method;
    const said = Object.entries(cell.said).map(
      ([name, own]) => `${this.named(cell, i, own[i])}${name === "none" ? "" : ` after ${name} calibration`}`,
    );
    const truth = this.named(cell, i, cell.label[i]);
    const grades = texts[cell.grades[i]];
    const parts = [element("h3", {}, title), element("p", {}, `True: ${truth}. Predicted: ${said.join("; ")}.${grades}`)];
    if (cell.prompt[i]) {
      parts.push(element("pre", { tabIndex: 0 }, cell.prompt[i].map((line) => texts[line]).join("")));
    }
    parts.push(element("p", { className: "caption" }, texts[cell.note[i]]));
    if (cell.written.length) {
      parts.push(element("p", {}, "The model wrote:"), element("pre", { tabIndex: 0 }, texts[cell.written[i]]));
    }
    if (cell.scores[i].length) {
      const endings = cell.prompt[i] ? JSON.parse(texts[cell.endings[i]]) : [];
      const rows = probabilities(cell.scores[i]).map((share, place) => {
        const score = cell.scores[i][place];
        const label = labels[place] ?? letter(place);
        const ending = this.options(cell, i)[place] ?? endings[place]?.trim() ?? label;
        const name = element("span", {}, label, ending === label ? "" : element("small", {}, ending));
        const bar = element("span", {}, element("meter", { value: share }), ` ${(100 * share).toFixed(1)}%`);
        return [share, tableRow("td", [name, score === null ? "–" : score.toFixed(3), score === null ? "–" : bar])];
      });
      const head = element("thead", {}, tableRow("th", ["Label", "Log-probability", "Share, uncalibrated"]));
      const body = element("tbody", {}, ...rows.sort(([first], [second]) => second - first).map(([, row]) => row));
      parts.push(element("div", { className: "scroll scores" }, element("table", {}, head, body)));
    }
    return element("div", {}, ...parts);
  }

  showConfusion(cells) {
    const { labels } = this.data;
    part("confusion").parentElement.parentElement.hidden = !labels.length || (cells.length > 0 && !cells.some((cell) => cell.confusion.none));
    const counts = labels.map(() => Array(labels.length + 1).fill(0));
    for (const cell of cells) {
      for (const [truth, said, count] of cell.confusion[this.calibration] ?? []) counts[truth][said < 0 ? labels.length : said] += count;
    }
    const columns = counts.some((row) => row.at(-1)) ? [...labels, NO_LABEL] : labels;
    const body = counts.map((row, truth) => {
      const total = row.reduce((sum, count) => sum + count, 0) || 1;
      const entries = columns.map((_, said) =>
        element("td", { style: `background: rgb(0 114 178 / ${(0.45 * row[said]) / total})` }, row[said].toLocaleString("en")),
      );
      return element("tr", {}, element("th", { className: "name", scope: "row" }, labels[truth]), ...entries);
    });
    const head = element("thead", {}, tableRow("th", ["True ↓ Predicted →", ...columns]));
    part("confusion").replaceChildren(head, element("tbody", {}, ...body));
  }
}

unpack(part("data").textContent).then((data) => {
  part("app").hidden = false;
  new Browser(data);
});
