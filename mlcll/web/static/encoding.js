// Keeps the line on background encoding current, and takes it away at the end.
const line = document.getElementById("encoding");
const timer = setInterval(async () => {
  const reply = await fetch("encoding").catch(() => null);
  if (!reply?.ok) return;
  line.textContent = await reply.text();
  if (!line.textContent) {
    line.hidden = true;
    clearInterval(timer);
  }
}, 2000);
