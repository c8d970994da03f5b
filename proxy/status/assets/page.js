// Polls status.json and draws it. When the proxy is gone, the last picture stays, dimmed.
"use strict";

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;

// The document's own URL may hold a key, and fetch refuses a URL that does.
const here = location.origin + location.pathname;

let latest = null;

async function fetchJson(path) {
  const response = await fetch(new URL(path, here), { headers: { accept: "application/json" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw response;
  return response.json();
}

function redraw() {
  if (!latest) return;
  const { time, dry_run, conversations, conversations_known, upstreams, trouble } = latest;
  const focused = document.activeElement;
  const older = conversations_known - conversations.length;
  fill(byId("conversations"), conversationRows(conversations));
  fill(byId("upstreams"), upstreams.map((upstream) => upstreamCard(upstream, time)));
  fill(byId("troubles"), troubleRows(trouble));
  byId("day").hidden = trouble.length === 0;
  byId("more").textContent = older ? `And ${counted(older, "older conversation")}.` : "";
  byId("empty").hidden = conversations.length > 0;
  byId("legend").hidden = byId("conversations").hidden = conversations.length === 0;
  byId("dry-run").hidden = !dry_run;
  document.querySelector("main").hidden = false;
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // its row has moved
}

/** What a key has shown goes with the key, from the screen and from memory. */
function forgetEverything() {
  latest = null;
  fetched.clear();
  for (const id of ["conversations", "upstreams", "troubles"]) byId(id).replaceChildren();
  document.querySelector("main").hidden = true;
}

/** `trouble` is with the proxy itself. A screen reader announces each write, so only changes are written. */
function showHealth(trouble) {
  const servers = trouble ? [] : latest.upstreams.flatMap((upstream) => upstream.servers);
  const down = [...new Map(servers.filter((server) => server.health === "down").map((server) => [server.url, server])).values()];
  const outages = down.map(({ url, fault, since }) => `The server at ${url} ${fault}. It has been down since ${clock(since)}.`);
  const state = trouble ? "Offline" : down.length ? `${counted(down.length, "server")} down` : "Live";
  fill(byId("connection"), [new Text(state)]);
  fill(byId("trouble"), present([trouble, outages]).map((line) => h("p", line)));
  byId("connection").className = `state ${state === "Live" ? "up" : "down"}`;
  byId("trouble").hidden = state === "Live";
  document.body.classList.toggle("stale", Boolean(trouble));
  document.title = state === "Live" ? "Elbowroom" : `Elbowroom (${state.toLowerCase()})`;
}

async function poll() {
  let status = null;
  try {
    status = await fetchJson("status.json");
  } catch (failure) {
    // Each further poll would make the browser ask for the key again.
    if (failure.status === 401) {
      forgetEverything();
      return showHealth("The key is no longer accepted. Reload to enter another.");
    }
  }
  setTimeout(pollWhenSeen, POLL_MS);
  if (status) {
    if (status.started !== latest?.started) fetched.clear(); // the ids mean other conversations now
    latest = status;
    forgetWhatIsGone();
    redraw();
    return showHealth("");
  }
  const since = latest ? ` This is how things stood at ${clock(latest.time)}.` : "";
  showHealth(`Elbowroom is not answering.${since} The page keeps trying.`);
}

/** A tab in the background costs the proxy nothing. */
function pollWhenSeen() {
  if (document.hidden) document.addEventListener("visibilitychange", pollWhenSeen, { once: true });
  else poll();
}

/** The page may stay open for weeks. */
function forgetWhatIsGone() {
  const ids = new Set(latest.conversations.flatMap(({ id, cuts }) => [String(id), ...cuts.map((cut) => cut.id)]));
  for (const remembered of [folds, pickedTurns, shownTurns]) {
    for (const key of remembered.keys()) {
      if (!["one-shots", "troubles"].includes(key) && !ids.has(String(key).split(" ").at(-1))) remembered.delete(key);
    }
  }
  for (const path of fetched.keys()) if (!ids.has(path.split(/[/.]/)[1])) fetched.delete(path);
}

/** The folds around this one stay open too, even if they would have closed by themselves. */
function onFold(event) {
  const element = event.target.closest("[data-key] > summary")?.parentNode;
  if (!element) return;
  event.preventDefault();
  for (let around = element; around; around = around.parentNode.closest("details")) {
    folds.set(around.dataset.key, around !== element || !element.open);
  }
  redraw();
}

const conversationAt = (element) => latest.conversations.find(({ id }) => id === Number(element.closest("[data-id]").dataset.id));

/** The readout stays until Escape or another chart's, so nothing moves under a pointer that has left the chart. */
function onChart(event) {
  if (event.key === "Escape") {
    readoutOf = null;
    return redraw();
  }
  const element = event.target.closest?.(".chart[role]");
  if (!element) return;
  const conversation = conversationAt(element);
  const turn = event.type === "focusin" ? pickedTurn(conversation) : turnAskedFor(event, element, conversation);
  if (turn === null) return;
  if (event.type === "keydown") event.preventDefault();
  if (turn !== pickedTurn(conversation) || readoutOf !== conversation.id) {
    pickedTurns.set(conversation.id, turn);
    readoutOf = conversation.id;
    redraw();
  }
}

/** A button names its turn, and the field holds one. */
function onTurn(event) {
  const element = event.target.closest(event.type === "click" ? "button[data-turn]" : ".turn input");
  const turn = element && Number(element.dataset.turn ?? element.value);
  if (!(Number.isInteger(turn) && turn >= 1)) return;
  const conversation = conversationAt(element);
  const row = element.closest("[data-id]");
  const isFromAnEvent = !element.closest(".turn");
  showTurn(conversation, turn);
  redraw();
  const field = Object.assign(row.querySelector(".turn input"), { value: turn });
  if (isFromAnEvent) field.focus();
}

document.addEventListener("click", onFold);
for (const type of ["click", "change"]) document.addEventListener(type, onTurn);
for (const type of ["keydown", "pointerdown", "pointermove", "focusin"]) document.addEventListener(type, onChart);
byId("to-terms").addEventListener("click", () => (byId("terms").open = true));
byId("base-url").textContent = new URL("../v1", here);
poll();
