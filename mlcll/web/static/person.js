// Who answers. A browser is asked once where colleagues share the page, and remembers the name.

const KEY = `mlcll ${document.body.dataset.log} name`;
const [button, dialog] = [document.getElementById("who"), document.getElementById("naming")];
const field = dialog.querySelector("input");

export const person = () => localStorage.getItem(KEY) ?? document.body.dataset.source;

function showName() {
  button.textContent = person() || "Your name";
  field.value = person();
}

function askName() {
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

dialog.querySelector("form").addEventListener("submit", () => {
  localStorage.setItem(KEY, field.value.trim());
  showName();
});
button.addEventListener("click", askName);
showName();
while ("needsName" in document.body.dataset && !localStorage.getItem(KEY)) await askName();
