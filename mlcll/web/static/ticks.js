// A screen's labels as boxes to tick, and the field that finds any other label.

import { byId, element, labels } from "./row.js";

const KEYS = "1234567890";
const MOST_MATCHES = 6;

const finder = byId("finder");
const matches = byId("matches");
const boxes = () => [...byId("ticks").querySelectorAll("input")];
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ").toLowerCase();
let picked = 0; // the place of the highlighted match

function caption(label) {
  const { description } = labels.get(label);
  return element("span", {}, element("bdi", { className: "name" }, label), " ", element("bdi", { className: "muted" }, description === label ? "" : description));
}

function addBox(label) {
  const box = element("input", { type: "checkbox", value: label });
  const key = element("kbd", { ariaHidden: true }, KEYS[boxes().length] ?? "");
  const text = caption(label);
  const more = element("button", { type: "button", className: "quiet more", ariaLabel: `Read on about ${label}` }, "More");
  byId("ticks").append(element("label", { title: labels.get(label).description }, box, key, text, more));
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
  box.scrollIntoView({ block: "nearest" });
  closeFinder();
}

export const ticked = () => boxes().filter((box) => box.checked).map((box) => box.value);

// Nothing is ticked beforehand, since people accept what is. A screen that comes back has its `earlierTicks`.
export function showLabels(questions, earlierTicks = []) {
  if (byId("ticks").contains(document.activeElement)) byId("row").focus({ preventScroll: true });
  byId("ticks").replaceChildren();
  for (const { label } of questions) addBox(label);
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
    boxes()[KEYS.indexOf(digit)]?.click();
    if (event.target.closest("a, button")) byId("row").focus({ preventScroll: true }); // so that Enter saves
  } else if (/^(\S|Dead|Process)$/u.test(event.key)) finder.focus();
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
