// The review page. Users' texts reach it only as text nodes, and only one page of rows is ever drawn.
"use strict";

const PAGE = 20;
const MOST_DIFF_CELLS = 16e6;
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const columns = new Map(data.columns);
const allRows = data.keys.map((_, row) => row);
const filters = $("filters");
const count = (number) => number.toLocaleString("en");

// ---- Rows, and the changes to them ----

/** A cell as the bank has it. */
const cell = (row, name) => columns.get(data.names[name])?.[row] ?? null;
const texts = (row, names) => names.map((name) => columns.get(name)[row] ?? "");

/** By row: `status`, and for a correction also `edit` and `label`. */
const changes = new Map();
const undoStack = [];
let view = { row: 0, filters: {}, draft: null, result: false };
let shown = [];

const statusOf = (row) => changes.get(row)?.status ?? cell(row, "status");
const editOf = (row) => changes.get(row)?.edit ?? texts(row, data.edits);
const labelOf = (row) => changes.get(row)?.label ?? cell(row, "counterfactual_label");
const isReviewed = (row) => changes.has(row) || cell(row, "reviewed");
const isCorrected = (row) => Boolean(changes.get(row)?.edit) || cell(row, "corrected");
const reasonOf = (row) => (statusOf(row) === "accepted" ? null : (cell(row, "reason") ?? data.rejection));

/** Says why `method: imported` would reject this edit whatever its status, or returns nothing. */
function problemWith(row, edit, label) {
  const plain = (fields) =>
    fields.join("").replace(/<br\s*\/?>/gi, "").replace(/[\s.,;!?"'`*\u2018\u2019\u201c\u201d\u2026]/g, "").toLowerCase();
  if (edit.some((text) => !text.trim())) return "Write an edit first.";
  if (plain(edit) === plain(texts(row, data.originals))) return "Change a word of the original first.";
  if (label === cell(row, "label")) return "Choose another label than the original's.";
}

// ---- The browser's storage. A key for each row keeps a decision cheap, and lets two tabs work at once. ----

const VIEW_KEY = `review-view:${data.keys[0]}`;
const keyOf = (row) => `review:${data.keys[row]}`;
const rowOfKey = new Map(allRows.map((row) => [keyOf(row), row]));

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    $("warning").hidden = false;
  }
}

function store(key, value) {
  withStorage((storage) => (value ? storage.setItem(key, JSON.stringify(value)) : storage.removeItem(key)));
}

function remember(row, change) {
  if (change) changes.set(row, change);
  else changes.delete(row);
}

function setChange(row, change) {
  remember(row, change);
  store(keyOf(row), change);
}

const saveView = () => store(VIEW_KEY, { ...view, row: undefined, key: keyOf(view.row) });

function restore(storage) {
  for (const key of Object.keys(storage)) {
    if (rowOfKey.has(key)) remember(rowOfKey.get(key), JSON.parse(storage.getItem(key)));
  }
  const saved = JSON.parse(storage.getItem(VIEW_KEY));
  if (rowOfKey.has(saved?.key)) view = { ...saved, row: rowOfKey.get(saved.key) };
}

// ---- Diffs ----

const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;
const TOKEN = new RegExp(String.raw`(?:(?:(?![${UNSPACED}])[\p{L}\p{N}\p{M}'\u2019])+|\S\p{M}*)\s*`, "gu");
const tokens = (text) => text.replace(/(?:<br\s*\/?>)+/gi, "\n").match(TOKEN) ?? [];

/** Compares two texts by their longest common subsequence of words. Returns nodes and strings. */
function diff(original, edit) {
  const before = tokens(original);
  const after = tokens(edit);
  const a = before.map((token) => token.trimEnd());
  const b = after.map((token) => token.trimEnd());
  const width = b.length + 1;
  const isSmall = (a.length + 1) * width <= MOST_DIFF_CELLS; // Otherwise only a common start shows as kept.
  const common = new Uint16Array(isSmall ? (a.length + 1) * width : 0);
  for (let i = isSmall ? a.length - 1 : -1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = a[i] === b[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const pieces = [];
  let i = 0;
  let j = 0;
  const isSame = () => i < a.length && a[i] === b[j];
  while (i < a.length || j < b.length) {
    let kept = "";
    let removed = "";
    let added = "";
    for (; isSame(); i++) kept += after[j++];
    while ((i < a.length || j < b.length) && !isSame()) {
      const at = i * width + j;
      if (i < a.length && (j === b.length || !isSmall || common[at + width] >= common[at + 1])) removed += before[i++];
      else added += after[j++];
    }
    pieces.push(kept, removed && element("del", {}, removed), added && element("ins", {}, added));
  }
  return pieces;
}

// ---- Drawing ----

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) if (child) node.append(child);
  return node;
}

const button = (text, action, className = "") => element("button", { type: "button", className, onclick: action }, text);
const aside = (title, text) => text && element("p", { className: "aside text", dir: "auto" }, `${title}: ${text}`);
const fieldName = (index) => data.fields.length > 1 && element("b", {}, `${data.fields[index]}: `);

function facts(row) {
  const parts = [cell(row, "id"), `${cell(row, "label")} → ${labelOf(row)}`];
  if (!changes.get(row)?.edit) { // The measures are of the bank's edit.
    const distance = cell(row, "distance");
    const probability = cell(row, "judge_probability");
    parts.push(distance !== null && `distance ${distance.toFixed(2)}`);
    parts.push(probability !== null && `judge ${Math.round(100 * probability)}% for the new label`);
    parts.push(...doubts(row));
  }
  parts.push(`author: ${cell(row, "author")}`);
  return element("span", { className: "facts", title: cell(row, "written_by") ?? "" }, parts.filter(Boolean).join(" · "));
}

/** What the measuring judge holds against an edit. It does not look at rejected ones. */
function doubts(row) {
  if (cell(row, "status") !== "accepted") return [];
  return [cell(row, "flipped") === false && "not flipped", cell(row, "consistent") === false && "not consistent"].filter(Boolean);
}

function diffs(row, edit) {
  const hasEdit = edit.some(Boolean);
  return texts(row, data.originals).map((text, index) =>
    element("p", { className: "text", dir: "auto" }, fieldName(index), ...diff(text, hasEdit ? edit[index] : text)),
  );
}

function article(row) {
  const isCurrent = row === view.row;
  const draft = isCurrent && view.draft;
  const reason = reasonOf(row);
  const mark = !reason || reason === data.rejection ? statusOf(row) : `rejected: ${reason}`;
  const act = (action) => () => moveTo(row) && action();
  const top = element(
    "div",
    { className: "line" },
    element("span", { className: `mark ${statusOf(row)}` }, mark),
    isReviewed(row) && element("span", { className: "mark" }, isCorrected(row) ? "corrected" : "reviewed"),
    facts(row),
    ...(draft ? [] : [button("Accept", act(accept)), button("Reject", act(reject)), button("Correct", act(correct))]),
  );
  const preview = element("div", { className: "diff" }, ...diffs(row, draft ? draft.edit : editOf(row)));
  const hasEdit = editOf(row).some(Boolean);
  const node = element(
    "article",
    { className: isCurrent ? "current" : "" },
    top,
    preview,
    draft && editor(row, preview),
    !hasEdit && aside("No edit was written. The reply", cell(row, "reply") ?? "(none)"),
    aside("Rationale", cell(row, "rationale")),
  );
  // Drawing again would drop the words that someone has just selected.
  node.onclick = (event) => event.target.closest("button") || isCurrent || !getSelection().isCollapsed || moveTo(row);
  return node;
}

function editor(row, preview) {
  const draft = view.draft;
  const boxes = draft.edit.map((value, index) => {
    const box = element("textarea", { value, dir: "auto", ariaLabel: `Edited ${data.fields[index]}` });
    box.oninput = () => {
      draft.edit[index] = box.value;
      saveView();
      preview.replaceChildren(...diffs(row, draft.edit));
    };
    return box;
  });
  const others = data.labels.filter((label) => label !== cell(row, "label"));
  const labels = element("select", { ariaLabel: "New label" }, ...others.map((label) => new Option(label, label)));
  labels.value = draft.label;
  labels.onchange = () => {
    draft.label = labels.value;
    saveView();
  };
  const controls = element(
    "div",
    { className: "line" },
    others.length > 1 && labels,
    button("Save and accept (Ctrl+Enter)", saveDraft, "main"),
    button("Cancel (Esc)", cancelDraft),
    element("span", { className: "problem", role: "alert" }, draft.problem),
  );
  return element("div", {}, ...boxes, controls);
}

function draw() {
  const place = Math.max(0, shown.indexOf(view.row));
  const start = place - (place % PAGE);
  const rows = shown.slice(start, start + PAGE);
  $("rows").replaceChildren(...(rows.length ? rows.map(article) : [element("p", {}, "No row matches these filters.")]));
  $("shown").textContent = rows.length ? `${count(start + 1)} to ${count(start + rows.length)} of ${count(shown.length)}` : "";
  $("earlier").disabled = !start;
  $("later").disabled = start + PAGE >= shown.length;
  const total = (test) => count(allRows.filter(test).length);
  $("progress").textContent =
    `${shown.length < allRows.length ? `${count(shown.length)} of ` : ""}${count(allRows.length)} rows · ` +
    `${total((row) => statusOf(row) === "accepted")} accepted · ${total(isReviewed)} reviewed · ${total(isCorrected)} corrected`;
  document.body.classList.toggle("result", view.result);
}

/** Draws, saves the view, and brings the current row or its editor into sight. */
function update() {
  draw();
  saveView();
  document.documentElement.style.scrollPaddingTop = `${document.querySelector("header").offsetHeight}px`;
  const current = document.querySelector(".current");
  const isTall = current?.offsetHeight > innerHeight / 2;
  current?.scrollIntoView({ block: isTall ? "start" : "nearest" });
  [...document.querySelectorAll("textarea")].at(-1)?.focus();
}

// ---- Filters. They apply when they change, so a row does not vanish as soon as it is decided. ----

function applyFilters() {
  const { status, reason, progress, label, source, doubt, order, search } = view.filters;
  const pattern = search?.trim() && new RegExp(search.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const hasProgress = { "not reviewed": (row) => !isReviewed(row), reviewed: isReviewed, corrected: isCorrected }[progress];
  const matches = (row) =>
    (!status || statusOf(row) === status) &&
    (!reason || reasonOf(row) === reason) &&
    (!progress || hasProgress(row)) &&
    (!label || cell(row, "label") === label) &&
    (!source || cell(row, "source") === source) &&
    (!doubt || doubts(row).includes(doubt)) &&
    (!pattern || [cell(row, "id"), ...texts(row, data.originals), ...editOf(row)].some((text) => pattern.test(text)));
  shown = allRows.filter((row) => matches(row) || (view.draft && row === view.row));
  const rank = { distance: (row) => -(cell(row, "distance") ?? 0), doubt: (row) => cell(row, "judge_probability") ?? 2 }[order];
  if (rank) shown.sort((one, other) => rank(one) - rank(other));
}

function fillFilters() {
  const distinct = (values) => [...new Set(values)].filter(Boolean).sort();
  const options = {
    reason: distinct([...allRows.map((row) => cell(row, "reason")), data.rejection]),
    label: data.labels,
    source: distinct(allRows.map((row) => cell(row, "source"))),
    doubt: distinct(allRows.flatMap(doubts)),
  };
  for (const [name, values] of Object.entries(options)) {
    for (const value of values) filters.elements[name].append(new Option(value, value));
  }
  filters.elements.source.hidden = options.source.length < 2;
  filters.elements.doubt.hidden = !options.doubt.length;
  for (const control of filters.elements) control.value = view.filters[control.name] ?? "";
  for (const select of filters.querySelectorAll("select")) select.selectedIndex = Math.max(0, select.selectedIndex);
  view.filters = Object.fromEntries(new FormData(filters));
}

filters.oninput = () => {
  view.filters = Object.fromEntries(new FormData(filters));
  applyFilters();
  if (!view.draft) view.row = shown[0] ?? view.row;
  draw();
  saveView();
  scrollTo(0, 0);
};
filters.onsubmit = (event) => event.preventDefault();

// ---- Actions ----

/** Makes a row the current one. An open correction has to be saved or cancelled first. */
function moveTo(row) {
  if (view.draft) view.draft.problem = "Save or cancel this correction first.";
  else view.row = row;
  update();
  return !view.draft;
}

function move(by) {
  if (shown.length) moveTo(shown[Math.min(shown.length - 1, Math.max(0, shown.indexOf(view.row) + by))]);
}

function turnPage(by) {
  move(by * PAGE - (shown.indexOf(view.row) % PAGE));
}

function decide(change) {
  undoStack.push([view.row, changes.get(view.row)]);
  setChange(view.row, change);
  view.draft = null;
  move(1);
}

function accept() {
  const problem = problemWith(view.row, editOf(view.row), labelOf(view.row));
  if (problem) correct(problem);
  else decide({ ...changes.get(view.row), status: "accepted" });
}

function reject() {
  decide({ ...changes.get(view.row), status: "rejected" });
}

function correct(problem) {
  const row = view.row;
  const edit = editOf(row).some(Boolean) ? [...editOf(row)] : texts(row, data.originals);
  const label = [labelOf(row), ...data.labels].find((one) => one !== cell(row, "label"));
  view.draft = { edit, label, problem };
  update();
}

function saveDraft() {
  const row = view.row;
  const { edit, label } = view.draft;
  view.draft.problem = problemWith(row, edit, label);
  if (view.draft.problem) return update();
  const words = (fields) => JSON.stringify(fields.map((text) => text.trim().split(/\s+/)));
  const isNew = words(edit) !== words(texts(row, data.edits)) || label !== cell(row, "counterfactual_label");
  decide({ status: "accepted", ...(isNew && { edit, label }) });
}

function cancelDraft() {
  view.draft = null;
  update();
}

/** Takes back the last decision. With none left, as after a reload, it resets the current row. */
function undo() {
  const [row, change] = undoStack.at(-1) ?? [view.row];
  if (row === view.row && !change && changes.get(row)?.edit && !confirm("Drop your correction of this row?")) return;
  undoStack.pop();
  setChange(row, change);
  if (!shown.includes(row)) shown.unshift(row);
  moveTo(row);
}

function download() {
  if (view.draft && !moveTo(view.row)) return;
  const lines = allRows.map((row) => {
    const values = new Map(data.columns.map(([name, cells]) => [name, cells[row]]));
    if (changes.has(row)) {
      const changed = { status: statusOf(row), reason: reasonOf(row), counterfactual_label: labelOf(row), reviewed: true, corrected: isCorrected(row) };
      for (const [name, value] of Object.entries(changed)) values.set(data.names[name], value);
      changes.get(row).edit?.forEach((text, index) => values.set(data.edits[index], text));
    }
    return `${JSON.stringify(Object.fromEntries(values))}\n`;
  });
  const href = URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" }));
  element("a", { href, download: `${data.bank}-reviewed.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

function forget() {
  if (!confirm(`Forget your changes to ${count(changes.size)} rows? This cannot be undone.`)) return;
  for (const row of [...changes.keys()]) setChange(row, null);
  undoStack.length = 0;
  cancelDraft();
}

function toggleRemoved() {
  view.result = !view.result;
  update();
}

const ROW_KEYS = new Map([["j", () => move(1)], ["k", () => move(-1)], ["a", accept], ["r", reject], ["c", correct]]);
const PAGE_KEYS = new Map([["u", undo], ["d", toggleRemoved], ["/", () => filters.elements.search.focus()]]);

document.onkeydown = (event) => {
  if (event.isComposing) return;
  const isCommand = event.ctrlKey || event.metaKey;
  const key = event.key.toLowerCase(); // Caps Lock may be on.
  let action;
  if (event.target.matches("input")) action = ["enter", "escape"].includes(key) && (() => event.target.blur());
  else if (view.draft) action = key === "escape" ? cancelDraft : key === "enter" && isCommand && saveDraft;
  else if (!isCommand && !event.altKey) action = PAGE_KEYS.get(key) ?? (shown.length && ROW_KEYS.get(key));
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || "jk".includes(key)) action(); // A key that is held down decides only one row.
};

$("download").onclick = download;
$("forget").onclick = forget;
$("earlier").onclick = () => turnPage(-1);
$("later").onclick = () => turnPage(1);
onstorage = (event) => {
  if (!rowOfKey.has(event.key)) return;
  remember(rowOfKey.get(event.key), JSON.parse(event.newValue));
  if (!view.draft) draw();
};
onbeforeunload = (event) => {
  if (!$("warning").hidden && (changes.size || view.draft)) event.preventDefault();
};

withStorage(restore);
fillFilters();
applyFilters();
if (!shown.includes(view.row)) view.row = shown.find((row) => row > view.row) ?? shown[0] ?? view.row;
update();
