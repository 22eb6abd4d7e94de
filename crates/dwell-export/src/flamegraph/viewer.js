// Replaces the still picture with one that zooms and searches. data.rs describes the input.
// Names reach the page through textContent alone, so they are never read as markup.
(() => {
  "use strict";
  const ROW = 18;
  const THINNEST = 0.5;

  const svg = document.getElementById("still").parentNode;
  const data = JSON.parse(document.getElementById("data").textContent);
  const isComparison = data.parts[0] === "base";
  const isWall = data.parts[0] === "running";
  const nodes = readNodes();
  const root = nodes[0];
  let focus = root;
  // While searching: whether each label matches.
  let matches = null;

  // A node's descendants are those after it, up to its `end`.
  function readNodes() {
    const nodes = [];
    const open = [];
    const stride = 6 + data.parts.length;
    for (let at = 0; at < data.nodes.length; at += stride) {
      const [label, depth, shade, indent, width, own, ...parts] = data.nodes.slice(at, at + stride);
      const index = nodes.length;
      while (open.length > depth) open.pop().end = index;
      const parent = open[depth - 1];
      const start = indent + (parent ? parent.start : 0);
      nodes.push({ index, label, depth, shade, start, width, own, parts, parent });
      open.push(nodes[index]);
    }
    for (const node of open) node.end = nodes.length;
    return nodes;
  }

  function add(parent, tag, properties = {}) {
    const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
    return parent.appendChild(Object.assign(element, properties));
  }

  // Times are cut to three decimals, as in dwell's text output.
  function amount(weight) {
    if (data.unit !== null) return `${weight.toLocaleString("en-US")} ${data.unit}`;
    for (const [size, unit] of [[1e9, "s"], [1e6, "ms"], [1e3, "us"]]) {
      if (weight >= size) return `${(Math.floor(weight / (size / 1000)) / 1000).toFixed(3)} ${unit}`;
    }
    return `${weight} ns`;
  }

  function percent(part, whole) {
    return `${(whole ? (100 * part) / whole : 0).toFixed(2)}%`;
  }

  function comparison([base, now]) {
    const sign = now < base ? "−" : "+";
    const difference = Math.abs(now - base);
    const ratio = base ? `, ${sign}${percent(difference, base)}` : "";
    return `${amount(base)} → ${amount(now)} (${sign}${amount(difference)}${ratio})`;
  }

  function describe(node) {
    const [, binary, kind] = data.labels[node.label];
    const lines = [node === root ? "" : [binary, kind].filter(Boolean).join(", ")];
    if (isComparison) {
      lines.push(comparison(node.parts));
    } else {
      const isInside = focus !== root && node.depth > focus.depth;
      const ofZoom = isInside ? `, ${percent(node.width, focus.width)} of the zoom` : "";
      lines.push(`${amount(node.width)}, ${percent(node.width, root.width)} of all${ofZoom}`);
      node.parts.forEach((weight, part) => {
        if (weight) lines.push(`${data.parts[part]} ${amount(weight)}`);
      });
      if (node.own && !data.downward) lines.push(`self ${amount(node.own)}`);
    }
    return lines.filter(Boolean).join("\n");
  }

  function background(node) {
    if (!isWall || node.parts[node.shade] === node.width) return data.palette[node.shade];
    let before = 0;
    const stripes = node.parts.map((weight, part) => {
      const from = percent(before, node.width);
      before += weight;
      return `${data.palette[part]} ${from} ${percent(before, node.width)}`;
    });
    return `linear-gradient(to right, ${stripes.join(", ")})`;
  }

  function draw() {
    const pixels = frames.clientWidth;
    const boxes = document.createDocumentFragment();
    let rows = 0;
    const place = (node, start, share) => {
      const [name, , kind] = data.labels[node.label];
      const box = add(boxes, "div", { className: "frame", node });
      const isMatch = matches !== null && node !== root && matches[node.label];
      if (share * pixels > 20) box.textContent = name;
      box.classList.toggle("wide", share * pixels > 4);
      box.classList.toggle("kernel", kind === "kernel");
      box.classList.toggle("match", isMatch);
      box.classList.toggle("faded", matches ? !isMatch : node.depth < focus.depth);
      box.style.left = `${100 * start}%`;
      box.style.width = `${100 * share}%`;
      box.style[data.downward ? "top" : "bottom"] = `${node.depth * ROW}px`;
      box.style.background = background(node);
      rows = Math.max(rows, node.depth + 1);
    };
    for (let node = focus.parent; node; node = node.parent) place(node, 0, 1);
    for (let index = focus.index; index < focus.end; ) {
      const node = nodes[index];
      const share = node.width / focus.width;
      const isVisible = share * pixels >= THINNEST;
      if (isVisible) place(node, (node.start - focus.start) / focus.width, share);
      index = isVisible ? index + 1 : node.end;
    }
    frames.style.height = `${rows * ROW}px`;
    frames.replaceChildren(boxes);
    reset.disabled = focus === root;
    matched.textContent = matches ? describeMatches() : "";
    help.hidden = matches !== null;
  }

  // Skips what lies under a match, so that a stack counts once however many of its frames match.
  function matchedUnder(top) {
    const sum = { width: 0, parts: data.parts.map(() => 0) };
    for (let index = Math.max(top.index, 1); index < top.end; ) {
      const node = nodes[index];
      const isMatch = matches[node.label];
      if (isMatch) {
        sum.width += node.width;
        node.parts.forEach((weight, part) => (sum.parts[part] += weight));
      }
      index = isMatch ? node.end : index + 1;
    }
    return sum;
  }

  function describeMatches() {
    const all = matchedUnder(root);
    const lead = data.omitted ? "Matched at least" : "Matched";
    if (isComparison) return `${lead} ${comparison(all.parts)}`;
    const text = `${lead} ${amount(all.width)}, ${percent(all.width, root.width)} of all`;
    if (focus === root) return text;
    return `${text}, ${percent(matchedUnder(focus).width, focus.width)} of the zoom`;
  }

  // Names are full of brackets and stars, so the text matches as it stands or as a pattern.
  function search() {
    const text = input.value;
    const ignoreCase = text === text.toLowerCase();
    const contains = ([name]) => (ignoreCase ? name.toLowerCase() : name).includes(text);
    matches = text ? data.labels.map(contains) : null;
    if (matches && !matches.includes(true)) {
      try {
        const pattern = new RegExp(text, ignoreCase ? "i" : "");
        matches = data.labels.map(([name]) => pattern.test(name));
      } catch {
        // A pattern that is still being typed matches nothing.
      }
    }
    draw();
  }

  function zoom(node) {
    focus = node;
    tooltip.hidden = true;
    draw();
  }

  function showTooltip({ target, clientX, clientY }) {
    tooltip.hidden = !target.node;
    if (!target.node) return;
    tooltip.replaceChildren();
    add(tooltip, "b", { textContent: data.labels[target.node.label][0] });
    tooltip.append(describe(target.node));
    // Measured at the left edge, where the window does not squeeze it.
    tooltip.style.left = "0";
    const { width, height } = tooltip.getBoundingClientRect();
    const fitsBelow = clientY + 16 + height < window.innerHeight;
    tooltip.style.left = `${Math.max(0, Math.min(clientX + 12, window.innerWidth - width - 4))}px`;
    tooltip.style.top = `${Math.max(0, fitsBelow ? clientY + 16 : clientY - height - 8)}px`;
  }

  function onKey(event) {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (isFind || (event.key === "/" && event.target !== input)) {
      event.preventDefault();
      input.focus();
      input.select();
    } else if (event.key === "Escape" && matches) {
      input.value = "";
      input.blur();
      search();
    } else if (event.key === "Escape") {
      zoom(root);
    }
  }

  const page = document.createElementNS(svg.namespaceURI, "foreignObject");
  page.setAttribute("width", "100%");
  page.setAttribute("height", "100%");
  const viewer = add(page, "div", { id: "viewer" });

  const header = add(viewer, "header");
  add(header, "h1", { textContent: data.title });
  const reset = add(header, "button", { id: "reset", textContent: "Reset zoom" });
  const input = add(header, "input", { id: "search", placeholder: "Search", spellcheck: false });
  input.setAttribute("aria-label", "Search by text or regular expression");

  const caption = add(viewer, "div", { id: "caption" });
  add(caption, "span", { id: "summary", textContent: data.summary });
  const legend = add(caption, "div", { id: "legend" });
  for (const [colour, meaning] of data.legend) {
    const entry = add(legend, "span");
    add(entry, "span", { className: "swatch" }).style.background = colour;
    entry.append(meaning);
  }
  if (data.labels.some(([, , kind]) => kind === "kernel") && data.parts.length) {
    add(legend, "i", { textContent: "kernel code" });
  }

  const notes = add(viewer, "div", { id: "notes" });
  for (const note of data.notes) add(notes, "div", { textContent: note });
  if (data.omitted) {
    const count = data.omitted.toLocaleString("en-US");
    const note = `The ${count} thinnest frames are left out. Their callers still include them.`;
    add(notes, "div", { textContent: note });
  }

  const scroller = add(viewer, "div", { id: "scroller", className: data.downward ? "downward" : "" });
  const frames = add(scroller, "div", { id: "frames" });
  const footer = add(viewer, "footer");
  const help = add(footer, "span", { textContent: "Click a frame to zoom, / to search, Esc to go back" });
  const matched = add(footer, "span", { id: "matched" });
  const tooltip = add(viewer, "div", { id: "tooltip", hidden: true });

  frames.addEventListener("click", ({ target }) => target.node && zoom(target.node));
  frames.addEventListener("mousemove", showTooltip);
  frames.addEventListener("mouseleave", () => (tooltip.hidden = true));
  reset.addEventListener("click", () => zoom(root));
  input.addEventListener("input", search);
  window.addEventListener("keydown", onKey);
  window.addEventListener("resize", draw);

  document.getElementById("still").replaceWith(page);
  svg.removeAttribute("viewBox");
  svg.setAttribute("width", "100%");
  svg.setAttribute("height", "100%");
  draw();
})();
