// A route's card: its servers' health, its queue and its models.
"use strict";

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

function upstreamCard({ route, servers, running, waiting, models }, now) {
  const queue = h(`p.state.${waiting ? "waiting" : running ? "running" : "idle"}`, `${running} running, ${waiting} waiting`);
  const card = h(
    "article.upstream.card",
    h("div.title", h("h3", named(route)), queue),
    servers.map((server) => serverRows(server, models.filter((model) => model.server === server.url), now)),
  );
  return keyed(`route ${route}`, card);
}

function healthInWords({ health, fault, since, last_known }, now) {
  if (health === "unknown") return "not asked yet";
  const age = now - last_known < 60 ? "" : `, as last seen ${ago(now - last_known)}`;
  return `${health} since ${clock(since)}${fault ? `: it ${fault}` : ""}${age}`;
}

function serverRows(server, models, now) {
  const hidden = models.length - MODELS_SHOWN;
  return h(
    "div.server",
    h("div.address", h("p", server.url), h(`p.state.${server.health}`, healthInWords(server, now))),
    server.advice.map(({ text }) => h("p.notice", text)),
    models.slice(0, MODELS_SHOWN).map(modelRow),
    hidden > 0 && h("p.quiet", `The JSON has ${counted(hidden, "more model")}.`),
  );
}

function modelRow(model) {
  const { window, window_source, may_have_changed, slots, kv_cache, capacity, claimed, reply_limit } = model;
  const { samples, median, worst } = model.estimate_error;
  const cache = `${model.is_kv_cache_proved ? "" : "probably "}${kv_cache} KV cache`;
  const fact = (label, value, detail) => h("div", h("dt", label), h("dd", value), h("dd.quiet", detail));
  const rules = [
    ...model.rules,
    ...model.repairs.map((repair) => REPAIRS[repair] ?? repair),
    ...(reply_limit ? [`cap replies at ${number(reply_limit)}`] : []),
  ];
  return h(
    "dl.model",
    fact("Model", named(model.name), slots && `${counted(slots, "slot")}${slots > 1 ? `, ${cache}` : ""}`),
    fact("Window", window ? number(window) : "not known", may_have_changed ? "before the outage" : window_source),
    fact("Claimed", counted(claimed, "token"), capacity && bar(capacity, [["history", claimed]])),
    fact("Estimate error", samples ? `${percent(median, 1)} median` : "–", samples > 0 && `${percent(worst, 1)} worst of ${samples}`),
    fact("Learned rules", rules.length ? h("ul.rules", rules.map((rule) => h("li", rule))) : "none", null),
  );
}
