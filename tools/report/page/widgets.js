// Every section is made of these parts. A string only ever becomes a text node.

/** Children may be nested in lists, and those that are null, false or empty are left out. */
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Call it as `el("p.note", {title: "..."}, ...children)`. The properties are optional. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    for (const name in style) element.style.setProperty(name, style[name]);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

const note = (...text) => el("p.note", present(text).join(" "));
const warning = (label, ...content) => el("div.warning", el("b", label), content);
const tile = (name, value) => el("div.tile", el("span", name), el("b", value));
const button = (label, onclick) => el("button", { type: "button", onclick }, label);

function searchBox(placeholder, search) {
  const oninput = (event) => search(event.target.value.toLowerCase());
  return el("input", { type: "search", placeholder, ariaLabel: placeholder, oninput });
}

/** Takes [name, value] pairs. Those without a value are left out. */
function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return el(
    "dl.facts",
    known.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

/** Takes [hue, text] pairs. */
const legend = (entries, spec = "div.legend") =>
  el(
    spec,
    entries.map(([hue, text]) => el("span", el(`i.swatch.${hue}`), text)),
  );

/** Makes a button for each [label, value], and picks the first. A single one is hidden. */
function choice(options, pick) {
  const choose = (chosen) => {
    for (const [index, one] of buttons.entries()) one.ariaPressed = index === chosen;
    pick(options[chosen][1]);
  };
  const buttons = options.map(([label], index) => button(label, () => choose(index)));
  choose(0);
  return el("span.choice", { role: "group", hidden: options.length < 2 }, buttons);
}

/** While the pointer is over `element`, shows the lines that `describe(event)` gives, if any. */
function addTip(element, describe) {
  const tip = document.getElementById("tip");
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = present([describe(event)]);
    tip.hidden = lines.length === 0;
    fill(
      tip,
      lines.map((line) => el("div", line)),
    );
    tip.style.left = 0;
    const below = event.clientY + 16;
    const fitsBelow = below + tip.offsetHeight < innerHeight;
    tip.style.top = `${fitsBelow ? below : Math.max(0, event.clientY - tip.offsetHeight - 12)}px`;
    const right = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, right))}px`;
  });
}

/** Calls `draw(width)` once `element` is in the page, and whenever its width changes. */
function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    const width = element.clientWidth;
    // It waits, since drawing changes the height, which the observer would take for a loop.
    if (width > 0 && width !== drawn) requestAnimationFrame(() => draw(width));
    drawn = width;
  }).observe(element);
}
