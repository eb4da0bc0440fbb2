"use strict";
const PAGE = 20;
const MEAN_INDEX = 3;
const byId = (id) => document.getElementById(id);
const tasks = JSON.parse(byId("data").textContent);
let task, shown, sortedBy, descending, start;

// Strings become text nodes, so nothing in a conversation is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

// A search box turns pasted line breaks into spaces.
function normalizeText(text) {
  return text.normalize("NFC").toLowerCase().replace(/\s+/g, " ");
}

function formatSpeaker(speaker) {
  return speaker && `${speaker}: `;
}

function matching() {
  const query = normalizeText(byId("search").value).trim();
  const measure = byId("measure").value;
  const rows = [...task.conversations.keys()].filter((row) => {
    if (!query) return true;
    const { id, turns, summaries } = task.conversations[row];
    const transcript = turns.map(([speaker, text]) => formatSpeaker(speaker) + text).join(" ");
    const texts = [id, transcript, ...summaries, ...[...shown].map((system) => system.summaries[row])];
    return texts.some((text) => normalizeText(text).includes(query));
  });
  const score = (row) => sortedBy.scores[row][measure] * (descending ? -1 : 1);
  return sortedBy ? rows.sort((a, b) => score(a) - score(b)) : rows;
}

// While "Sort by" names a measure, the rows are sorted by a visible system: the first, until another is clicked.
function updateSortSystem(systems) {
  if (!byId("measure").value) {
    sortedBy = null;
  } else if (!systems.includes(sortedBy)) {
    sortedBy = systems[0];
    descending = true;
  }
}

function heading(system) {
  const sort = () => {
    descending = sortedBy !== system || !descending;
    sortedBy = system;
    byId("measure").value ||= MEAN_INDEX;
    draw(0);
    byId("browser").querySelector("[aria-sort] button").focus();
  };
  const ariaSort = sortedBy !== system ? null : descending ? "descending" : "ascending";
  return make("th", { ariaSort }, make("button", { onclick: sort }, system.name));
}

function summary(system, row) {
  const scores = system.scores[row].slice(0, 3).map((score) => score.toFixed(1));
  const cell = make("td", {}, make("p", { className: "aside" }, scores.join(" / ")), make("p", {}, system.summaries[row]));
  cell.dataset.label = system.name;
  const warn = (text) => cell.append(make("p", { className: "warning" }, text));
  if (system.strangers[row].length) warn(`Not in the thread: ${system.strangers[row].join(", ")}`);
  if (system.seen.includes(row)) warn("Also in the training data");
  return cell;
}

function example(row, systems) {
  const { id, turns, summaries } = task.conversations[row];
  const lines = turns.map(([speaker, text]) => make("p", {}, make("b", {}, formatSpeaker(speaker)), text));
  const references = make("td", {}, ...summaries.map((text) => make("p", {}, text)));
  references.dataset.label = "Reference";
  return make(
    "tr",
    {},
    make("td", {}, make("p", { className: "aside" }, id), make("div", { className: "thread" }, ...lines)),
    references,
    ...systems.map((system) => summary(system, row)),
  );
}

function draw(from) {
  start = from;
  const systems = task.systems.filter((system) => shown.has(system));
  updateSortSystem(systems);
  const rows = matching();
  const page = rows.slice(start, start + PAGE);
  const { tHead, tBodies } = byId("browser");
  tHead.replaceChildren(make("tr", {}, make("th", {}, "Thread"), make("th", {}, "Reference"), ...systems.map(heading)));
  tBodies[0].replaceChildren(...page.map((row) => example(row, systems)));
  byId("place").textContent = rows.length ? `${start + 1}–${start + page.length} of ${rows.length}` : "No match";
  byId("back").disabled = start === 0;
  byId("next").disabled = start + PAGE >= rows.length;
}

function choice(system) {
  const toggle = () => {
    if (!shown.delete(system)) shown.add(system);
    draw(0);
  };
  return make("label", {}, make("input", { type: "checkbox", checked: shown.has(system), onchange: toggle }), ` ${system.name}`);
}

function openTask() {
  task = tasks[byId("task").selectedIndex];
  shown = new Set(task.systems.filter((system) => system.first));
  byId("systems").replaceChildren(...task.systems.map(choice));
  draw(0);
}

byId("task").append(...tasks.map(({ name }) => make("option", {}, name)));
byId("task").onchange = openTask;
byId("measure").onchange = byId("search").oninput = () => draw(0);
byId("back").onclick = () => draw(start - PAGE);
byId("next").onclick = () => draw(start + PAGE);
openTask();
