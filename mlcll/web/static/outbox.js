// Talking to the server. An answer stays in the browser's storage until the server has said that it is on disk.

import { person } from "./person.js";

export const { log, edition } = document.body.dataset;
const KEPT = `mlcll ${log} unsent `;
const RETRY_MS = 1000;
const PATIENCE_MS = 10_000;

let lastSent = 0;
let queue = Promise.resolve(); // answers are delivered one after another, so that the last one wins

export function warn(text) {
  const banner = document.getElementById("trouble");
  if (banner.textContent !== text) banner.textContent = text;
}

export function post(path, body, options = {}) {
  const headers = { "content-type": "application/json" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify({ source: person(), ...body, log, edition }), ...options });
}

// Tries until the server replies. Gives null if it finds the request itself at fault.
export async function insist(path, body, reassurance = "") {
  for (;;) {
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
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function deliver(body) {
  queue = queue.then(async () => {
    const reply = await insist("answer", body, "Your answer is kept here until it is saved.");
    localStorage.removeItem(KEPT + body.request);
    return reply;
  });
  return queue;
}

// Names sort by time, so that kept answers are delivered in order.
export function newRequest() {
  lastSent = Math.max(Date.now(), lastSent + 1);
  return `${lastSent.toString(36)}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
}

// A body is one reply, or a screen's `questions`. A reply replaces those that it `withdraws`, or else its person's.
export function send(replies, next = false) {
  const body = { ...replies, source: person(), revision: Number(document.body.dataset.revision), request: newRequest() };
  localStorage.setItem(KEPT + body.request, JSON.stringify(body));
  return deliver({ ...body, next });
}

export function sendKept() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(KEPT)).sort()) {
    const body = JSON.parse(localStorage.getItem(key));
    if (body) deliver(body);
  }
  return queue;
}
