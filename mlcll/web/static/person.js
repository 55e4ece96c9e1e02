// Who answers. A browser is asked once where colleagues share the page, and remembers the name.

const KEY = `mlcll ${document.body.dataset.log} name`;
const button = document.getElementById("who");
const dialog = document.getElementById("naming");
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
  const printable = field.value.normalize("NFKC").replace(/\p{Cc}/gu, "").trim();
  localStorage.setItem(KEY, [...printable].slice(0, field.maxLength).join(""));
  showName();
});
button.addEventListener("click", async () => {
  await askName();
  document.getElementById("row")?.focus({ preventScroll: true }); // or Enter would open the dialog again
});
showName();
while ("needsName" in document.body.dataset && !localStorage.getItem(KEY)) await askName();
