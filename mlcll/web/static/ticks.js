// A screen's labels as boxes to tick, a group of them as a choice of one, and the field that finds any other label.

import { byId, element, labels } from "./row.js";

const KEYS = "1234567890";
const MOST_MATCHES = 6;

const finder = byId("finder");
const matches = byId("matches");
const inputs = () => [...byId("ticks").querySelectorAll("input")];
const boxes = () => inputs().filter((input) => input.value); // "None of these" has no value
const groupOf = (label) => labels.get(label).group;
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ").toLowerCase();
let picked = 0; // the place of the highlighted match
let isOneChoice = false; // whether all of the screen's labels are of one group, so that a pick answers it

function caption(label) {
  const { description } = labels.get(label);
  return element("span", {}, element("bdi", { className: "name" }, label), " ", element("bdi", { className: "muted" }, description === label ? "" : description));
}

function addInput(value, group, key, ...parts) {
  const input = element("input", { type: group ? "radio" : "checkbox", name: group ?? "", value });
  input.dataset.key = key;
  byId("ticks").append(element("label", {}, input, element("kbd", { ariaHidden: true }, key), ...parts));
  return input;
}

// On a screen that is one choice, 0 is kept for "None of these".
const freeKey = () => [...KEYS].find((key) => !(isOneChoice && key === "0") && !inputs().some((input) => input.dataset.key === key)) ?? "";

function addBox(label) {
  const text = caption(label);
  const more = element("button", { type: "button", className: "quiet more", ariaLabel: `Read on about ${label}` }, "More");
  const box = addInput(label, groupOf(label), freeKey(), text, more);
  box.parentElement.title = labels.get(label).description;
  more.hidden = true;
  new ResizeObserver(() => (more.hidden = text.scrollHeight <= text.clientHeight + 1)).observe(text);
  more.addEventListener("click", () => {
    text.classList.add("whole");
    byId("row").focus({ preventScroll: true });
  });
  return box;
}

function showMatches() {
  const words = plain(finder.value).split(" ").filter(Boolean);
  const has = (text) => words.every((word) => plain(text).includes(word));
  // The exact name comes first, then names that start with the first word, other names, and matches in descriptions.
  const rank = (name) => {
    if (plain(name) === words.join(" ")) return 0;
    if (!has(name)) return 3;
    return plain(name).startsWith(words[0]) ? 1 : 2;
  };
  const matching = words.length ? [...labels.keys()].filter((name) => has(`${name} ${labels.get(name).description}`)) : [];
  const shown = matching.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
  picked = Math.max(0, Math.min(picked, shown.length - 1));
  matches.replaceChildren(...shown.map((label, place) => {
    const option = element("li", { id: `match-${place}`, role: "option", ariaSelected: place === picked }, caption(label));
    option.dataset.label = label;
    return option;
  }));
  if (words.length && !shown.length) matches.append(element("li", { className: "empty" }, "No label matches."));
  matches.hidden = !words.length;
  finder.setAttribute("aria-expanded", shown.length > 0);
  finder.setAttribute("aria-activedescendant", shown.length ? `match-${picked}` : "");
}

function closeFinder() {
  finder.value = "";
  showMatches();
  if (document.activeElement === finder) byId("row").focus({ preventScroll: true });
}

function add(label) {
  if (label === undefined) return;
  const box = boxes().find(({ value }) => value === label) ?? addBox(label);
  box.checked = true;
  followParents(box);
  box.scrollIntoView({ block: "nearest" });
  closeFinder();
}

export const ticked = () => boxes().filter((box) => box.checked).map((box) => box.value);

// Nothing is ticked beforehand, since people accept what is. A screen that comes back has its `earlierTicks`.
export function showLabels(questions, earlierTicks = []) {
  if (byId("ticks").contains(document.activeElement)) byId("row").focus({ preventScroll: true });
  byId("ticks").replaceChildren();
  const groups = [...new Set([undefined, ...questions.map(({ label }) => groupOf(label))])]; // free labels first
  isOneChoice = groups.length === 2 && questions.every(({ label }) => groupOf(label));
  byId("task").textContent = isOneChoice ? "Pick the label that applies" : "Tick every label that applies";
  for (const group of groups) {
    const members = questions.filter(({ label }) => groupOf(label) === group);
    if (group && !isOneChoice) byId("ticks").append(element("p", { className: "group muted" }, "One of ", element("bdi", {}, group)));
    for (const { label } of members) addBox(label);
    if (group) addInput("", group, isOneChoice ? "0" : freeKey(), element("span", { className: "muted" }, "None of these"));
  }
  earlierTicks.forEach(add);
  closeFinder();
}

// Gives each label's answer, or null while a label is half typed: saving would lose it.
export function answers() {
  if (!finder.value.trim()) return boxes().map((box) => ({ label: box.value, answer: box.checked ? "yes" : "no" }));
  finder.focus();
  return null;
}

// A number ticks, by its place on the keyboard, and any other character starts the finder.
export function handleKey(event) {
  const digit = /^Digit\d$/.test(event.code) ? event.code.at(-1) : event.key;
  if (/^\d$/.test(digit)) {
    inputs().find((input) => input.dataset.key === digit)?.click();
    if (event.target.closest("a, button")) byId("row").focus({ preventScroll: true }); // so that Enter saves
  } else if (/^(\S|Dead|Process)$/u.test(event.key)) finder.focus();
}

const ancestors = (label) => {
  const { parent } = labels.get(label);
  return parent ? [parent, ...ancestors(parent)] : [];
};

// A tick brings the label's ancestors on the screen with it, and a label without its parent loses its tick.
function followParents(changed) {
  const byLabel = new Map(boxes().map((box) => [box.value, box]));
  const shownAncestors = (box) => ancestors(box.value).flatMap((label) => byLabel.get(label) ?? []);
  if (changed.value && changed.checked) for (const box of shownAncestors(changed)) box.checked = true;
  for (const box of boxes()) if (shownAncestors(box).some(({ checked }) => !checked)) box.checked = false;
}

byId("ticks").addEventListener("change", (event) => followParents(event.target));

// One key or click answers a choice of one. The arrow keys, which only move among its options, do not.
export function onPick(save) {
  let isMoving = false;
  byId("ticks").addEventListener("keydown", (event) => {
    if (event.target.type === "radio" && /^Arrow(Left|Right)$/.test(event.key)) event.preventDefault(); // they undo and skip
    isMoving = event.key.startsWith("Arrow");
  });
  byId("ticks").addEventListener("keyup", () => (isMoving = false));
  byId("ticks").addEventListener("click", (event) => isOneChoice && event.target.type === "radio" && !isMoving && save());
}

finder.addEventListener("input", () => {
  picked = 0;
  showMatches();
});
finder.addEventListener("keydown", (event) => {
  if (event.isComposing || (event.key === "Enter" && !finder.value.trim())) return;
  event.stopPropagation();
  if (event.key === "Enter") add(matches.children[picked]?.dataset.label);
  else if (event.key === "Escape") closeFinder();
  else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    event.preventDefault();
    picked += event.key === "ArrowDown" ? 1 : -1;
    showMatches();
  }
});
matches.addEventListener("click", (event) => add(event.target.closest("li")?.dataset.label));
