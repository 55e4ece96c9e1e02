// Talking to the server. An answer stays in the browser's storage until the server has said that it is on disk.

import { person } from "./person.js";

export const { log, edition } = document.body.dataset;
const KEPT = `mlcll ${log} unsent `;
const RETRY_MS = 1000;
const PATIENCE_MS = 10_000;

let lastSent = 0;
let queue = Promise.resolve(); // answers are delivered one after another, so that the last one wins
let waiting = 0; // the tasks in that queue

export function warn(text) {
  const banner = document.getElementById("trouble");
  if (banner.textContent !== text) banner.textContent = text;
}

export function post(path, body, options = {}) {
  const headers = { "content-type": "application/json" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify({ source: person(), ...body, log, edition }), ...options });
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const keptKeys = () => Object.keys(localStorage).filter((key) => key.startsWith(KEPT));

// Gives the reply, null if the server finds the request itself at fault, or undefined if it is worth trying again.
async function attempt(path, body, reassurance) {
  try {
    const response = await post(path, body, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.ok) {
      const reply = await response.json();
      warn("");
      return reply;
    }
    const cause = await response.text();
    warn(`The server says: ${cause} ${response.status === 400 ? "" : reassurance}`);
    if (response.status === 400) return null;
  } catch {
    warn(`The server cannot be reached. ${reassurance} Run the same mlcll ask command again, and this page will go on.`);
  }
  await pause(RETRY_MS);
}

// Repeats a request until the server answers it.
export async function insist(path, body) {
  for (;;) {
    const reply = await attempt(path, body, "");
    if (reply !== undefined) return reply;
  }
}

// Delivers every tab's kept answers, oldest first, and gives the reply to `latest`, the body that this tab has just kept.
// The server counts each answer only once.
// The next screen comes only after all of them, since a server that has restarted does not know which rows are out.
async function deliverAll(latest = null, next = false) {
  let latestReply = null;
  let wasAway = false; // whether the server was unreachable at some point
  for (;;) {
    const latestKey = latest && KEPT + latest.request;
    const [key, ...later] = [...new Set([...keptKeys(), latestKey])].filter(Boolean).sort();
    if (!key) break;
    const body = key === latestKey ? { ...latest, next: next && !later.length && !wasAway } : JSON.parse(localStorage.getItem(key));
    const reply = body && (await attempt("answer", body, "Your answer is kept here until it is saved."));
    if (reply === undefined) {
      wasAway = true;
      continue;
    }
    localStorage.removeItem(key);
    if (key === latestKey) {
      latest = null;
      latestReply = reply;
    }
  }
  if (wasAway && next) await pause(1.5 * RETRY_MS); // so that other browsers can deliver their kept answers first
  return latestReply;
}

function inTurn(task) {
  waiting += 1;
  return (queue = queue.then(task).finally(() => (waiting -= 1)));
}

// Names sort by time, so that kept answers are delivered in order.
export function newRequest() {
  lastSent = Math.max(Date.now(), lastSent + 1);
  return `${lastSent.toString(36)}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
}

// A body is one reply, or a screen's `questions`. A reply replaces its person's earlier one, and those that it `withdraws`.
export function send(replies, next = false) {
  const body = { ...replies, source: person(), revision: Number(document.body.dataset.revision), request: newRequest() };
  localStorage.setItem(KEPT + body.request, JSON.stringify(body));
  return inTurn(() => deliverAll(body, next));
}

// Delivers any kept answers, and gives whether there were some.
export async function sendKept() {
  const hasKept = keptKeys().length > 0;
  await inTurn(() => deliverAll());
  return hasKept;
}

// A tab may have been closed with answers still to send.
setInterval(() => waiting || sendKept(), 2 * RETRY_MS);
