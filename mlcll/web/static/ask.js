// One question at a time. Users' text reaches the page only as textContent.

import { insist, log, newRequest, post, send, sendKept } from "./outbox.js";

const KEYS = { y: "yes", n: "no", s: "skip", u: "undo" };
const TRAIL = `mlcll ${log} replies`;
const UNDOABLE = 50;
const LONG_TEXT = 400;
const EXCERPT = 200;
const GOLDEN_ANGLE = 137.5; // neighbouring labels get hues far apart

const byId = (id) => document.getElementById(id);
let trail = JSON.parse(sessionStorage.getItem(TRAIL) ?? "[]"); // this tab's replies, for undo
const ahead = []; // questions that an undo pushed back
let question = null;
let isBusy = true;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showRow({ id, row, cells }) {
  const main = cells.filter((cell) => cell.kind !== "detail");
  const parts = main.map(({ name, kind, value }) => {
    const part = element("div", { className: kind });
    if (main.length > 1) part.append(element("h2", { dir: "auto" }, name));
    if (!value.trim()) part.append(element("p", { className: "empty" }, `${name} is empty`));
    else if (kind === "text") part.append(element("p", { dir: "auto" }, value));
    else part.append(element("img", { alt: value, src: `picture/${row}?column=${encodeURIComponent(name)}` }));
    return part;
  });
  const details = [...cells.filter((cell) => cell.kind === "detail"), { name: "id", value: id }].map(({ name, value }) => {
    const shown = value.trim() ? element("dd", { dir: "auto" }, value) : element("dd", { className: "empty" }, "empty");
    return element("div", {}, element("dt", { dir: "auto" }, name), shown);
  });
  byId("row").replaceChildren(...parts, element("dl", { className: main.length ? "" : "alone" }, ...details));
  byId("row").classList.toggle("long", main.reduce((sum, cell) => sum + cell.value.length, 0) > LONG_TEXT);
  byId("row").scrollTop = 0;
}

function showLabel({ label, label_number, description, one_in }) {
  const isNew = byId("label").textContent !== label;
  if (isNew) { // only then, so that a screen reader does not repeat it through a run
    byId("label").textContent = label;
    byId("description").textContent = description === label ? "" : description;
    byId("subject").style.setProperty("--hue", 250 + label_number * GOLDEN_ANGLE);
  }
  byId("flag").textContent = one_in ? "Spot check" : "New label";
  byId("flag").hidden = !one_in && !(isNew && trail.length);
}

function showTrail() {
  const last = trail.at(-1);
  byId("undo").setAttribute("aria-disabled", !last);
  const parts = last ? [element("b", { className: last.answer }, last.answer), element("bdi", {}, last.text)] : [];
  byId("last").replaceChildren(...parts);
  sessionStorage.setItem(TRAIL, JSON.stringify(trail));
}

// A reply may have been corrected on Progress, or undone in a copy of this tab.
async function checkTrail() {
  const reply = await insist("withdrawn", { requests: trail.map((own) => own.request) });
  trail = trail.filter((own) => !reply?.withdrawn.includes(own.request));
  showTrail();
}

async function show(reply, next) {
  showTrail();
  while (!next && !reply?.done) {
    reply = await insist("next", {});
    next = reply.question;
  }
  question = next;
  if (reply) byId("count").textContent = `${reply.answers.toLocaleString("en")} answered`;
  byId("subject").hidden = byId("row").hidden = !question;
  byId("done").hidden = Boolean(question);
  if (question) {
    showLabel(question);
    showRow(question);
  }
  for (const button of document.querySelectorAll(".replies button")) button.disabled = !question;
  setBusy(false);
}

function setBusy(value) {
  isBusy = value;
  document.body.dataset.state = value ? "waiting" : "ready";
}

async function act(answer) {
  // A key pressed while waiting would answer a question that nobody has read.
  if (isBusy || (answer === "undo" ? !trail.length : !question)) return;
  setBusy(true);
  // The trail is stored before the server is tried, so that it is right after a reload too.
  if (answer === "undo") {
    const last = trail.pop();
    showTrail();
    if (question) ahead.push(question);
    const reply = await send(last, answer, { withdraws: [last.request] });
    await show(reply, reply?.question ?? ahead.pop());
  } else {
    const { id, label, one_in, cells } = question;
    const text = cells.map((cell) => cell.value).filter(Boolean).join(" · ").slice(0, EXCERPT);
    const request = newRequest();
    trail = [...trail.slice(1 - UNDOABLE), { id, label, one_in, answer, request, text }];
    showTrail();
    const reply = await send(question, answer, { request, withdraws: [], next: !ahead.length });
    if (!reply) trail.pop();
    await show(reply, ahead.pop() ?? reply?.question);
  }
}

for (const button of document.querySelectorAll("[data-answer]")) {
  button.addEventListener("click", (event) => {
    // After a click, Space must scroll the row and not press the button again.
    if (event.detail) byId("row").focus({ preventScroll: true });
    // The second half of a double click would answer the next question unread.
    if (event.detail !== 2 || button.id === "undo") act(button.dataset.answer);
  });
  button.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
}
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  // On a keyboard without Latin letters, the key in that place serves.
  const letter = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace(/^Key/, "");
  if (KEYS[letter.toLowerCase()]) act(KEYS[letter.toLowerCase()]);
});
addEventListener("pagehide", () => {
  for (const { id, label } of [...ahead, question].filter(Boolean)) post("give-back", { id, label }, { keepalive: true });
});
addEventListener("pageshow", (event) => event.persisted && location.reload()); // its question was given back

addEventListener("storage", (event) => event.newValue === null && checkTrail()); // another tab has saved something

await sendKept();
await checkTrail();
await show(null, null);
