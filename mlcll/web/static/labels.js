// Changing the labels.

import { post, sendKept, warn } from "./outbox.js";

await sendKept();

// Says what the change will do to the answers, if it touches any.
async function isConfirmed(consequences) {
  const dialog = document.getElementById("confirming");
  if (!consequences) return true;
  document.getElementById("consequences").textContent = consequences;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "go";
}

async function change(edit) {
  let response = await post("edit-label", { ...edit, preview: true });
  if (response.ok) {
    if (!(await isConfirmed((await response.json()).consequences))) return false;
    document.getElementById("news").textContent = "Refitting…";
    response = await post("edit-label", edit);
  }
  if (!response.ok) warn(`The server says: ${await response.text()}`);
  return response.ok;
}

for (const form of document.querySelectorAll("[data-action]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = new FormData(form);
    const button = form.querySelector("button");
    const body = Object.fromEntries(["labels", "names", "descriptions"].map((name) => [name, fields.getAll(name)]));
    button.disabled = true;
    try {
      if (await change({ action: form.dataset.action, ...body })) return location.reload();
    } catch {
      warn("The server cannot be reached. Run the same mlcll ask command again.");
    }
    button.disabled = false;
  });
}
document.body.dataset.state = "ready";
