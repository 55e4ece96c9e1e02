// Corrections and downloads.

import { send, sendKept, warn } from "./outbox.js";

const news = document.getElementById("news");
sendKept();

for (const button of document.querySelectorAll(".choices button")) {
  button.addEventListener("click", async () => {
    const { id, label } = button.closest(".answer").dataset;
    if (!(await send({ id, label, answer: button.dataset.answer }))) return;
    for (const other of button.parentElement.children) other.setAttribute("aria-pressed", other === button);
    news.textContent = `Saved: ${label} is ${button.dataset.answer} for ${id}.`;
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
