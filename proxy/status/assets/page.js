// Polls status.json and draws it. When the proxy is gone, the last picture stays, dimmed.
"use strict";

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;
const RECENT_SECONDS = 300;
const MODELS_SHOWN = 6;
const REPAIRS = {
  "repair:calls": "send one tool call a turn",
  "repair:empty": "mend empty messages",
  "repair:ids": "rename call ids",
  "repair:items": "rewrite unknown items",
  "repair:media": "leave out refused images and files",
  "repair:pairs": "pair each tool call with a result",
  "repair:parts": "rewrite unknown parts",
  "repair:prefill": "adapt to a prefill",
  "repair:reasoning": "mend missing reasoning",
  "repair:schema": "loosen tool schemas",
  "repair:system": "join system messages",
  "repair:text": "mend broken text",
  "repair:turns": "keep roles in turn",
};

// The document's own URL may hold a key, and fetch refuses a URL that does.
const here = location.origin + location.pathname;
const byId = (id) => document.getElementById(id);

// A name is isolated, so that right-to-left marks in it can't reorder its neighbours.
const named = (text) => h("bdi", text || "unnamed");

function conversationRow(conversation) {
  const { id, agent, model, route, state, seconds_ago } = conversation;
  const who = h(
    "div.who",
    h("h3", named(agent), " ", h("small", `#${id}`)),
    h("p.quiet", named(model), " on ", named(route)),
    h(`p.state.${state}`, state === "idle" ? ago(seconds_ago) : state),
  );
  return h("article.conversation", who, budgetOf(conversation), turnsOf(conversation), hitsOf(conversation));
}

function budgetOf({ window, prompt, fixed, history, reserve }) {
  const size = prompt === null ? "No reply yet" : h("b", number(prompt));
  if (window === null) {
    return h("div.budget", h("p", size, prompt !== null && " tokens"), h("p.quiet", "The window is not known."));
  }
  const parts = { fixed, history: history ?? 0, reserve };
  const key = Object.entries(parts).map(([name, tokens]) => h("li", h(`i.${name}`), `${name} ${number(tokens)}`));
  const whole = prompt === null ? "" : ` of ${number(window)} tokens`;
  return h("div.budget", h("p", size, whole), bar(window, parts), h("ul.legend", key));
}

function turnsOf(conversation) {
  const { turns, turn_count } = conversation;
  const compactions = counted(turns.filter((turn) => turn.compacted).length, "compaction");
  const span = turns.length < turn_count ? ` in the last ${turns.length}` : "";
  return h("div.turns", chart(conversation), h("p.quiet", `${counted(turn_count, "turn")}, ${compactions}${span}`));
}

function hitsOf({ turns }) {
  const reported = turns.filter((turn) => turn.cached !== null);
  const share = sum(reported.map((turn) => turn.cached)) / sum(reported.map((turn) => turn.prompt));
  return h("div.hits", h("b", reported.length ? percent(share) : "–"), h("p.quiet", "cache hits"));
}

function upstreamCard({ route, url, running, waiting, models }) {
  const queue = h(`p.state.${waiting ? "waiting" : running ? "running" : "idle"}`, `${running} running, ${waiting} waiting`);
  const hidden = models.length - MODELS_SHOWN;
  return h(
    "article.upstream.card",
    h("div.title", h("h3", named(route)), h("p.quiet", url), queue),
    models.slice(0, MODELS_SHOWN).map(modelRow),
    models.length === 0 && h("p.quiet.aside", "No request has gone here yet."),
    hidden > 0 && h("p.quiet.aside", `The JSON has ${counted(hidden, "more model")}.`),
  );
}

function modelRow(model) {
  const { window, window_source, slots, kv_cache, capacity, claimed, reply_limit } = model;
  const { samples, median, worst } = model.estimate_error;
  const fact = (label, value, detail) => h("div", h("dt", label), h("dd", value), h("dd.quiet", detail));
  const rules = [
    ...model.rules,
    ...model.repairs.map((repair) => REPAIRS[repair] ?? repair),
    ...(reply_limit ? [`cap replies at ${number(reply_limit)}`] : []),
  ];
  return h(
    "dl.model",
    fact("Model", named(model.name), slots && `${counted(slots, "slot")}${slots > 1 ? `, ${kv_cache} KV cache` : ""}`),
    fact("Window", window ? number(window) : "not known", window_source),
    fact("Claimed", counted(claimed, "token"), capacity && bar(capacity, { history: claimed })),
    fact("Estimate error", samples ? `${percent(median, 1)} median` : "–", samples > 0 && `${percent(worst, 1)} worst of ${samples}`),
    fact("Learned rules", rules.length ? h("ul.rules", rules.map((rule) => h("li", rule))) : "none", null),
  );
}

/** Recent conversations keep their places while they take turns. The rest follow, latest first. */
function inOrder(conversations) {
  const isRecent = ({ state, seconds_ago }) => state !== "idle" || seconds_ago < RECENT_SECONDS;
  const recent = conversations.filter(isRecent).sort((a, b) => (b.turn_count > 1) - (a.turn_count > 1) || a.id - b.id);
  return [...recent, ...conversations.filter((conversation) => !isRecent(conversation))];
}

/** Replaces only the children that differ, so that a selection or a tooltip outlives a poll. */
function fill(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

function draw({ dry_run, conversations, conversations_known, upstreams }) {
  const older = conversations_known - conversations.length;
  fill(byId("conversations"), inOrder(conversations).map(conversationRow));
  fill(byId("upstreams"), upstreams.map(upstreamCard));
  byId("more").textContent = older ? `And ${counted(older, "older conversation")}.` : "";
  byId("empty").hidden = conversations.length > 0;
  byId("legend").hidden = byId("conversations").hidden = conversations.length === 0;
  byId("dry-run").hidden = !dry_run;
  document.querySelector("main").hidden = false;
}

function showConnection(trouble) {
  // A screen reader announces each write, even of the same words.
  const say = (id, text) => byId(id).textContent !== text && byId(id).replaceChildren(text);
  say("connection", trouble ? "Offline" : "Live");
  say("trouble", trouble);
  byId("connection").className = `state ${trouble ? "gone" : "running"}`;
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
  document.title = trouble ? "Elbowroom (offline)" : "Elbowroom";
}

let lastHeard = null;

async function poll() {
  let status = null;
  try {
    const response = await fetch(new URL("status.json", here), { signal: AbortSignal.timeout(TIMEOUT_MS) });
    // Each further poll would make the browser ask for the key again.
    if (response.status === 401) return showConnection("The key is no longer accepted. Reload to enter another.");
    if (response.ok) status = await response.json();
  } catch {
    // The proxy is gone, which is said below.
  }
  setTimeout(pollWhenSeen, POLL_MS);
  if (status) {
    lastHeard = new Date();
    draw(status);
    return showConnection("");
  }
  const since = lastHeard ? ` This is how things stood at ${lastHeard.toLocaleTimeString()}.` : "";
  showConnection(`Elbowroom is not answering.${since} The page keeps trying.`);
}

/** A tab in the background costs the proxy nothing. */
function pollWhenSeen() {
  if (document.hidden) document.addEventListener("visibilitychange", pollWhenSeen, { once: true });
  else poll();
}

byId("base-url").textContent = new URL("../v1", here);
poll();
