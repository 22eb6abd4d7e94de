// What the browser tests do to a flame graph. `result` is read back from the dumped document.
const byId = (id) => document.getElementById(id);
const boxes = () => [...document.querySelectorAll(".frame")];
const nameOf = (box) => JSON.parse(byId("data").textContent).labels[box.node.label][0];
const box = (name) => boxes().find((box) => nameOf(box) === name);
const share = (name) => Math.round((100 * box(name).offsetWidth) / byId("frames").offsetWidth);
const press = (key) => window.dispatchEvent(new KeyboardEvent("keydown", { key }));

// Goes through the page's hit testing, so that a hidden or covered frame fails.
function point(type, name) {
  const { left, top, width, height } = box(name).getBoundingClientRect();
  const [clientX, clientY] = [left + width / 2, top + height / 2];
  const event = new MouseEvent(type, { clientX, clientY, bubbles: true });
  document.elementFromPoint(clientX, clientY).dispatchEvent(event);
}

function tooltip(name) {
  point("mousemove", name);
  return byId("tooltip").innerText;
}

function search(text) {
  byId("search").value = text;
  byId("search").dispatchEvent(new Event("input"));
  return byId("matched").textContent;
}

function report(steps) {
  let result;
  try {
    result = steps();
  } catch (error) {
    result = error.stack;
  }
  document.documentElement.setAttribute("result", encodeURIComponent(JSON.stringify(result)));
}
