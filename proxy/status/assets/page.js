// Polls status.json and draws it. When the proxy is gone, the last picture stays, dimmed.
"use strict";

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;

// The document's own URL may hold a key, and fetch refuses a URL that does.
const here = location.origin + location.pathname;

let latest = null;

/** Moves the recording's secret from a link that ends in `#secret=...` into this tab's storage. */
function takeSecretFromLink() {
  const secret = location.hash.match(/^#secret=(\w+)/)?.[1];
  if (!secret) return;
  sessionStorage.setItem("secret", secret);
  history.replaceState(null, "", "#");
  fetched.clear(); // turns that were refused can now be read
  redraw();
}

async function fetchJson(path) {
  const secret = path.startsWith("turns/") && sessionStorage.getItem("secret");
  const headers = { accept: "application/json", ...(secret && { "x-elbowroom-secret": secret }) };
  const response = await fetch(new URL(path, here), { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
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

/** Clears the screen and the fetched data, for when the key is no longer accepted. */
function forgetEverything() {
  latest = null;
  fetched.clear();
  for (const id of ["conversations", "upstreams", "troubles"]) byId(id).replaceChildren();
  document.querySelector("main").hidden = true;
}

/** Shows `trouble` with the proxy, or else the servers' outages. Only changes are written, since a screen reader announces each write. */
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

/** Polls as soon as the tab is visible, so that a tab in the background costs the proxy nothing. */
function pollWhenSeen() {
  if (document.hidden) document.addEventListener("visibilitychange", pollWhenSeen, { once: true });
  else poll();
}

/** Drops what is remembered of conversations and cuts that are no longer listed, since the page may stay open for weeks. */
function forgetWhatIsGone() {
  const ids = new Set(latest.conversations.flatMap(({ id, cuts }) => [String(id), ...cuts.map((cut) => cut.id)]));
  for (const remembered of [folds, pickedTurns, shownTurns]) {
    for (const key of remembered.keys()) {
      if (!["one-shots", "troubles"].includes(key) && !ids.has(String(key).split(" ").at(-1))) remembered.delete(key);
    }
  }
  for (const path of fetched.keys()) if (!ids.has(path.split(/[/.]/)[1])) fetched.delete(path);
}

/** Opens or closes the fold that was clicked, and keeps the folds around it open. */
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

/** Picks a turn in a chart. Its readout stays until Escape or a pick in another chart, so that rows don't move under the pointer. */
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

/** Shows the recorded turn that a button or the number field asks for. */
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
window.addEventListener("hashchange", takeSecretFromLink);
takeSecretFromLink();
poll();
