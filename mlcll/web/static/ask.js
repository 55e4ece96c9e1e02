// One screen after another: saving, undoing and searching.

import { edition, insist, log, newRequest, pause, post, send, sendKept } from "./outbox.js";
import { byId, element, showRow } from "./row.js";

const view = await import(byId("ticks") ? "./ticks.js" : "./single.js");
const buttons = [...document.querySelectorAll("[data-answer]")];
const KEYS = new Map(buttons.map((button) => [button.getAttribute("aria-keyshortcuts"), button.dataset.answer]));
const TRAIL = `mlcll ${log} screens ${edition}`;
const UNDOABLE = 50; // screens
const EXCERPT = 200; // characters of the last row that are shown beside Undo
const UNREAD_MS = 250; // a key this soon after the last answer is a slip: nobody has read the next row

let trail = JSON.parse(sessionStorage.getItem(TRAIL) ?? "[]"); // this tab's screens, for undo
let ahead = []; // screens that an undo or a search pushed back, the next one last
let screen = null;
let isBusy = true;
let lastAnswered = -Infinity;

function showTrail() {
  const last = trail.at(-1);
  byId("undo").setAttribute("aria-disabled", !last);
  byId("last").replaceChildren();
  if (last) {
    const ticked = last.questions.filter(({ answer }) => answer === "yes").map(({ label }) => label);
    const word = ticked.length ? "yes" : last.questions[0].answer;
    const said = byId("ticks") && word !== "skip" ? ticked.join(", ") || "none" : word;
    byId("last").append(element("b", { className: word }, said), element("bdi", {}, last.text));
  }
  sessionStorage.setItem(TRAIL, JSON.stringify(trail));
}

// A reply may have been corrected on Progress, or undone in a copy of this tab.
async function checkTrail() {
  const requests = trail.flatMap((saved) => saved.questions.map(({ request }) => request));
  const reply = await insist("withdrawn", { requests });
  for (const saved of trail) saved.questions = saved.questions.filter(({ request }) => !reply?.withdrawn.includes(request));
  trail = trail.filter((saved) => saved.questions.length);
  showTrail();
}

// The word above a screen: its place among a search's results, or why it differs from the screen before.
function flagOf({ found, questions }, isNewLabel) {
  if (found) return found;
  if (questions[0].one_in) return "Spot check";
  return isNewLabel ? "New label" : "";
}

// Shows the screen `next`, or else fetches one. `reply` is the server's latest status, if there is one.
async function show(reply, next) {
  showTrail();
  const isStale = () => (reply?.edition ?? edition) !== edition; // someone has changed the labels
  while (!next && !reply?.done && !isStale()) {
    reply = await insist("next", {});
    next = reply.screen;
  }
  if (isStale()) return location.reload();
  screen = next;
  if (reply) {
    byId("count").textContent = `${reply.answers.toLocaleString("en")} answered`;
    byId("failure").hidden = !reply.failure;
    byId("failure").textContent = `The last refit failed (${reply.failure}). Answers are saved, but the questions no longer follow them.`;
  }
  byId("subject").hidden = byId("row").hidden = !screen;
  byId("done").hidden = Boolean(screen) || reply.out > 0;
  byId("elsewhere").hidden = Boolean(screen) || !reply.out;
  if (screen) {
    const isNewLabel = view.showLabels(screen.questions, screen.ticked) && trail.length > 0;
    byId("flag").textContent = flagOf(screen, isNewLabel);
    byId("flag").hidden = !byId("flag").textContent;
    showRow(screen);
  }
  for (const button of document.querySelectorAll(".replies button")) button.disabled = !screen;
  const unread = lastAnswered + UNREAD_MS - performance.now();
  if (unread > 0) await pause(unread);
  setBusy(false);
}

function setBusy(value) {
  isBusy = value;
  document.body.dataset.state = value ? "waiting" : "ready";
}

const withTicks = () => screen && { ...screen, ticked: view.ticked() };

// In `undo` and `save` the trail is stored before the server is tried, so that it is right after a reload too.
async function undo() {
  const { id, questions, ticked } = trail.pop();
  showTrail();
  if (screen) ahead.push(withTicks());
  const undos = questions.map(({ label, one_in, added, request }) => ({ label, one_in, added, answer: "undo", request: newRequest(), withdraws: [request] }));
  const reply = await send({ id, questions: undos });
  if (reply?.screen && !byId("ticks") && reply.screen.questions.length > 1) { // saved before a restart with --per-row 1
    ahead.push(...reply.screen.questions.map((question) => ({ ...reply.screen, questions: [question] })));
    reply.screen = null;
  }
  await show(reply, reply?.screen ? { ...reply.screen, ticked } : ahead.pop());
}

async function save(answers) {
  const oneInByLabel = new Map(screen.questions.map(({ label, one_in }) => [label, one_in]));
  // A label that was added and then unticked was a mistake, and is not a no.
  const said = answers.filter(({ label, answer }) => oneInByLabel.has(label) || answer === "yes");
  const questions = said.map(({ label, answer }) => ({
    label,
    answer,
    one_in: oneInByLabel.get(label) ?? 0,
    added: !oneInByLabel.has(label),
    request: newRequest(),
  }));
  const text = screen.cells.map((cell) => cell.value).filter(Boolean).join(" · ").slice(0, EXCERPT);
  trail = [...trail.slice(1 - UNDOABLE), { id: screen.id, questions, text, ticked: view.ticked() }];
  showTrail();
  // A search may have found a row that is also waiting here.
  const saidLabels = new Set(said.map(({ label }) => label));
  for (const waiting of ahead.filter(({ id }) => id === screen.id)) {
    waiting.questions = waiting.questions.filter(({ label }) => !saidLabels.has(label));
  }
  ahead = ahead.filter((waiting) => waiting.questions.length);
  const reply = await send({ id: screen.id, questions, withdraws: [] }, !ahead.length);
  if (!reply) trail.pop();
  await show(reply, ahead.pop() ?? reply?.screen);
}

function act(answer) {
  // A key pressed while waiting would answer a question that nobody has read.
  if (isBusy) return;
  if (answer === "undo") {
    if (!trail.length) return;
    setBusy(true);
    return undo();
  }
  if (!screen) return;
  const answers = answer === "skip" ? screen.questions.map(({ label }) => ({ label, answer })) : view.answers(answer);
  if (!answers) return;
  setBusy(true);
  lastAnswered = performance.now();
  return save(answers);
}

// A row that this tab already holds keeps its questions, so that it is read once.
function asHeld(found, held, sought) {
  const same = held.find(({ id }) => id === found.id);
  if (!same || (sought && !byId("ticks"))) return found;
  const isNew = ({ label }) => label.toLowerCase() === sought.toLowerCase() && !same.questions.some((question) => question.label === label);
  return { ...same, questions: [...same.questions, ...found.questions.filter(isNew)] };
}

// Leaves out empty places and the screens that a search found, which the server has not lent to this tab.
const onLoan = (screens) => screens.filter((held) => held && !held.found);

// The rows that were found come next, in place of those of an earlier search.
function showFound(screens, sought = "") {
  const held = onLoan([...ahead, withTicks()]);
  const found = screens.map((match, place) => ({ ...asHeld(match, held, sought), found: `Found: ${place + 1} of ${screens.length}` }));
  ahead = [...held, ...found.reverse()];
  return show(null, ahead.pop());
}

function openSearch() {
  byId("search").hidden = false;
  byId("query").select();
}

function closeSearch() {
  byId("search").hidden = true;
  byId("row").focus({ preventScroll: true });
  if (isBusy || !screen?.found) return;
  setBusy(true);
  showFound([]);
}

byId("search").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isBusy) return;
  setBusy(true);
  const reply = await insist("search", { query: byId("query").value, label: byId("sought").value.trim() });
  if (reply?.edition) return location.reload();
  const screens = reply?.screens ?? [];
  byId("found").textContent = screens.length ? "" : "No row with an open question was found.";
  if (!screens.length) return setBusy(false);
  await showFound(screens, byId("sought").value.trim());
  byId("row").focus({ preventScroll: true });
});
byId("start-search").addEventListener("click", openSearch);
byId("end-search").addEventListener("click", closeSearch);
byId("recall").addEventListener("click", async () => {
  setBusy(true);
  await insist("recall", {});
  await show(null, null);
});

view.onPick(() => act("save"));
for (const button of buttons) {
  button.addEventListener("click", (event) => {
    // After a click, Space must scroll the row and not press the button again.
    if (event.detail) byId("row").focus({ preventScroll: true });
    // The second half of a double click would answer the next question unread.
    if (event.detail !== 2 || button.id === "undo") act(button.dataset.answer);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing || event.target.closest("dialog")) return;
  if (event.key === "Escape") return closeSearch();
  if (event.target.closest("#search") || (event.key === "Enter" && event.target.closest("a, button"))) return;
  if (event.key === "/") {
    event.preventDefault();
    return openSearch();
  }
  // On a keyboard without Latin letters, the key in that place serves.
  const letter = (/^[a-z]$/i.test(event.key) ? event.key : event.code.replace(/^Key/, "")).toLowerCase();
  const answer = KEYS.get(event.key) ?? KEYS.get(letter);
  if (answer) act(answer);
  else if (!isBusy) view.handleKey(event);
});
addEventListener("pagehide", () => {
  for (const { id, questions } of onLoan([...ahead, screen])) post("give-back", { id, questions }, { keepalive: true });
});
addEventListener("pageshow", (event) => event.persisted && location.reload()); // its screen was given back

addEventListener("storage", (event) => event.newValue === null && checkTrail()); // another tab has saved something

await sendKept();
await checkTrail();
await show(null, null);
const sought = new URLSearchParams(location.search).get("find");
if (sought !== null) {
  byId("sought").value = sought;
  openSearch();
}
