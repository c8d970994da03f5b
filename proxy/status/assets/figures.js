// Building blocks: elements, numbers and the two figures. A string always becomes a text node, never markup.
"use strict";

const LEAST_COLUMNS = 24;

/** `h("p.quiet", "text", child)`. Children that are null or false are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Coarse, so that a row at rest is not redrawn. */
function ago(seconds) {
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return `${counted(Math.floor(seconds / 86400), "day")} ago`;
}

/** Parts of a whole, side by side: `{className: tokens}`. The reserve lies at the far end. */
function bar(whole, parts) {
  const scale = Math.max(whole, sum(Object.values(parts)));
  const segments = Object.entries(parts).map(([name, tokens]) => {
    const segment = h(`i.${name}`);
    segment.style.width = percent(tokens / scale, 2);
    return segment;
  });
  return h("div.bar", segments);
}

/** A column for each turn's prompt, against the window if that is known. */
function chart({ turns, turn_count, window, trigger }) {
  const top = Math.max(window ?? 1, ...turns.map((turn) => turn.prompt));
  const step = 1 / Math.max(turns.length, LEAST_COLUMNS);
  const level = (tokens) => percent(1 - tokens / top, 2);

  const columns = turns.map(({ prompt, cached, compacted }, index) => {
    const [x, middle] = [percent(index * step, 2), percent((index + 0.39) * step, 2)];
    const block = (name, tokens) =>
      svg("rect", { class: name, x, y: level(tokens), width: percent(0.78 * step, 2), height: percent(tokens / top, 2) });
    const facts = [counted(prompt, "token"), cached !== null && `${number(cached)} cached`, compacted && "compacted"];
    return svg(
      "g",
      {},
      svg("title", {}, `Turn ${turn_count - turns.length + index + 1}: ${facts.filter(Boolean).join(", ")}`),
      block(cached === null ? "unreported" : "read", prompt),
      cached > 0 && block("cached", Math.min(cached, prompt)),
      compacted && svg("line", { class: "drop", x1: middle, x2: middle, y1: 4, y2: level(prompt) }),
      compacted && svg("circle", { class: "compaction", cx: middle, cy: 4, r: 3.5 }),
    );
  });
  const line = trigger && svg("line", { class: "trigger", x1: 0, x2: "100%", y1: level(trigger), y2: level(trigger) });
  return svg("svg", { class: "chart", role: "img", "aria-label": "Prompt size at each turn" }, line, columns);
}
