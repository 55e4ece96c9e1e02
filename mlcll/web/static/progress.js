// Corrections and downloads.

import { insist, newRequest, send, sendKept, warn } from "./outbox.js";

const news = document.getElementById("news");

// Answers that were still queued when this page was made would be shown as they were before.
const requests = [...document.querySelectorAll(".answer[data-request]")].map((entry) => entry.dataset.request);
const isStale = (await sendKept()) || (await insist("withdrawn", { requests }))?.withdrawn.length;
if (isStale) location.reload();

// Changes the page's total and the label's count of this word by `step`.
function count(word, label, step) {
  const details = [...document.querySelectorAll("details")].find((section) => section.dataset.label === label);
  for (const home of [document.getElementById("words"), details]) {
    const tally = home.querySelector(`[data-count=${word}]`);
    if (tally) tally.textContent = Number(tally.textContent) + step;
  }
}

for (const button of document.querySelectorAll(".choices button")) {
  button.addEventListener("click", async () => {
    const { id, label, request: before, word } = button.closest(".answer").dataset;
    const { answer } = button.dataset;
    const request = newRequest();
    // An answer can be listed twice. A further correction must name this one, even before it is delivered.
    const copies = [...document.querySelectorAll(".answer")].filter(({ dataset }) => dataset.request === before && dataset.id === id && dataset.label === label);
    for (const copy of copies) Object.assign(copy.dataset, { request, word: answer });
    const reply = await send({ id, questions: [{ label, answer, request, withdraws: [before] }] });
    if (!reply) return;
    for (const other of copies.flatMap((copy) => [...copy.querySelectorAll("button")])) other.setAttribute("aria-pressed", other.dataset.answer === answer);
    count(word, label, -1);
    count(answer, label, 1);
    document.getElementById("total").textContent = `${reply.answers.toLocaleString("en")} answer${reply.answers === 1 ? "" : "s"}`;
    news.textContent = `Saved: ${label} is ${answer} for ${id}.`;
  });
}

// A download needs a whole fit first, so the link says that it is working.
for (const link of document.querySelectorAll("[data-file]")) {
  const caption = link.textContent;
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    if (link.textContent !== caption) return;
    link.textContent = news.textContent = "Fitting…";
    try {
      const response = await fetch(link.href);
      warn(response.ok ? "" : `The server says: ${await response.text()}`);
      if (response.ok) {
        const href = URL.createObjectURL(await response.blob());
        Object.assign(document.createElement("a"), { href, download: link.dataset.file }).click();
      }
    } catch {
      warn("The server cannot be reached. Run the same mlcll ask command again.");
    }
    link.textContent = caption;
  });
}
if (!isStale) document.body.dataset.state = "ready";
