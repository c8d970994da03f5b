// Elements, numbers and times. A string always becomes a text node, never markup.
"use strict";

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.quiet", "text", child)`. Children that are empty, null or false are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...present(children));
  return element;
}

const byId = (id) => document.getElementById(id);

/** An element with a key stays the same element from one drawing to the next, wherever it moves. */
const keyed = (key, element) => set(element, { "data-key": key });

// A name is isolated, so that right-to-left marks in it can't reorder its neighbours.
const named = (text) => h("bdi", text || "unnamed");

/** Whether the user has each fold open, by its key. A fold that is not listed has its default state. */
const folds = new Map();

/** A `details` element. Its content is built only while it is open. */
function fold(key, selector, summary, content, isOpenAtFirst = false) {
  const isOpen = folds.get(key) ?? isOpenAtFirst;
  const element = keyed(key, h(`details.${selector}`, h("summary", summary), isOpen && content()));
  element.open = isOpen;
  return element;
}

/** The latest answer from each path, as `{ version, json }` or `{ version, error }`. */
const fetched = new Map();

/** The latest answer at this path, or nothing yet. Another `version` asks again, and redraws when that is done. */
function fetchedAt(path, version) {
  const known = fetched.get(path);
  if (known && known.version === version) return known;
  const asked = { ...known, version };
  fetched.set(path, asked);
  const settle = (answer) => fetched.get(path) === asked && fetched.set(path, { version, ...answer }) && redraw();
  fetchJson(path)
    .then((json) => ({ json }))
    .catch(async (failure) => ({ error: (await failure.json()).error.message }))
    .then(settle, () => (asked.version = {})); // nothing answered, so the next poll asks again
  return asked;
}

/** Builds a table. A heading that starts with "#" marks a column of numbers, and "=" a column that must not wrap. */
function table(headings, rows) {
  const kinds = headings.map((heading) => ({ "#": ".number", "=": ".word" })[heading[0]] ?? "");
  const cell = (tag) => (content, column) => h(tag + kinds[column], content);
  const head = headings.map((heading) => heading.replace(/^[#=]/, "")).map(cell("th"));
  return h("table", h("thead", h("tr", head)), h("tbody", rows.map((row) => h("tr", row.map(cell("td"))))));
}

/** Gives `parent` these children. It changes only what differs, so that focus and a selection outlive a poll. */
function fill(parent, children) {
  const keyOf = (node) => node.dataset?.key ?? node.nodeName;
  const spare = [...parent.childNodes];
  const nodes = children.map((child) => {
    const at = spare.findIndex((old) => keyOf(old) === keyOf(child));
    return at < 0 ? child : update(spare.splice(at, 1)[0], child);
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, at) => parent.childNodes[at] === node || parent.insertBefore(node, parent.childNodes[at] ?? null));
}

function update(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: wanted.data });
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = wanted.style.cssText; // the page's policy forbids the attribute
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  fill(old, [...wanted.childNodes]);
  return old;
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

function duration(seconds) {
  if (seconds < 60) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h`;
  return counted(Math.floor(seconds / 86400), "day");
}

/** A rough age, so that an idle row is not redrawn at each poll. */
const ago = (seconds) => (seconds < 60 ? "just now" : `${duration(seconds)} ago`);

/** A time in seconds since 1970, with its date unless that is today. */
function clock(time) {
  const date = new Date(1000 * time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** A time to the minute, with the day unless that is today. */
function minute(time) {
  const date = new Date(1000 * time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { weekday: "short" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit" });
}

const hostOf = (url) => url.replace(/^https?:\/\//, "");
