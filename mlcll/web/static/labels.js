// Changing the labels.

import { post, sendKept, warn } from "./outbox.js";

await sendKept();

for (const form of document.querySelectorAll("[data-action]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [fields, button] = [new FormData(form), form.querySelector("button")];
    const body = Object.fromEntries(["labels", "names", "descriptions"].map((name) => [name, fields.getAll(name)]));
    button.disabled = true;
    document.getElementById("news").textContent = "Refitting…";
    try {
      const response = await post("edit-label", { action: form.dataset.action, ...body });
      if (response.ok) return location.reload();
      warn(`The server says: ${await response.text()}`);
    } catch {
      warn("The server cannot be reached. Run the same mlcll ask command again.");
    }
    button.disabled = false;
  });
}
document.body.dataset.state = "ready";
