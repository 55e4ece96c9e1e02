// Showing a row. Users' text reaches the page only as textContent.

const LONG_TEXT = 400;

export const byId = (id) => document.getElementById(id);
// Each label's description, number, group and parent, by its name.
export const labels = new Map([...byId("labels").options].map((option, number) => [option.value, { description: option.text, number, ...option.dataset }]));

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function showRow({ id, row, cells }) {
  const main = cells.filter((cell) => cell.kind !== "detail");
  const parts = main.map(({ name, kind, value }) => {
    const part = element("div", { className: kind });
    if (main.length > 1) part.append(element("h2", { dir: "auto" }, name));
    if (!value.trim()) part.append(element("p", { className: "empty" }, `${name} is empty`));
    else if (kind === "text") part.append(element("p", { dir: "auto" }, value));
    else {
      const href = `picture/${row}?column=${encodeURIComponent(name)}`;
      part.append(element("a", { href, target: "_blank", title: "Enlarge" }, element("img", { alt: value, src: href })));
    }
    return part;
  });
  const details = [...cells.filter((cell) => cell.kind === "detail"), { name: "id", value: id }].map(({ name, value }) => {
    const shown = value.trim() ? element("dd", { dir: "auto" }, value) : element("dd", { className: "empty" }, "empty");
    return element("div", {}, element("dt", { dir: "auto" }, name), shown);
  });
  const pictures = parts.filter((part) => part.className === "picture");
  parts.splice(0, pictures.length, ...(pictures.length ? [element("div", { className: "pictures" }, ...pictures)] : []));
  byId("row").replaceChildren(...parts, element("dl", { className: main.length ? "" : "alone" }, ...details));
  byId("row").classList.toggle("long", main.reduce((sum, cell) => sum + cell.value.length, 0) > LONG_TEXT);
  byId("row").scrollTop = 0;
}
