// "What did my agent forget?": a conversation's cuts, each with a map of its history.
"use strict";

const FATES = ["whole", "shortened", "gone"];
const REASONS = {
  newest: "the newest step",
  task: "the task",
  file: "a file in use",
  last: "one of the last steps",
  plan: "the plan",
  state: "working state",
  words: "the user's words",
  rules: "rules or a skill",
  notes: "the model's notes",
  report: "a report",
  error: "an open error",
  recent: "recent work",
};

function cutsInBrief({ cuts, cut_count }) {
  const inForce = cuts.find((cut) => cut.in_force);
  if (!inForce) return cut_count ? "No cut is in force" : "Nothing is cut";
  return `Cut in force: ${counted(inForce.gone, "message")} gone, ${number(inForce.shortened)} shortened`;
}

function cutsPanel({ cuts, cut_count }) {
  const older = cut_count - cuts.length;
  // The cut in force starts open. It stays so when the next is made, since someone may be reading it.
  for (const { id, in_force } of cuts) if (in_force && !folds.has(`cut ${id}`)) folds.set(`cut ${id}`, true);
  return h(
    "section.cuts",
    h("h4", "What the agent forgot"),
    cuts.length === 0 && h("p.quiet", "Nothing. No history of this conversation has been cut."),
    cuts.toReversed().map((cut) => fold(`cut ${cut.id}`, "cut", cutTitle(cut), () => cutBody(cut))),
    older > 0 && h("p.quiet", `${counted(older, "older cut is", "older cuts are")} listed only among the events.`),
  );
}

function cutTitle({ time, turn, first_used, before, after, in_force }) {
  const sizes = before === null ? `An earlier cut, to ${number(after)}` : `${number(before)} → ${number(after)}`;
  const when = `${clock(time)}, ${first_used === null ? `for turn ${turn}, not used yet` : `at turn ${first_used}`}`;
  return [h("b", `${sizes} tokens`), h("span.quiet", when), in_force && h("span.badge", "in force")];
}

function cutBody(cut) {
  const map = fetchedAt(`cuts/${cut.id}.json`, 0).json;
  const legend = h("ul.legend", FATES.map((fate) => h("li", h(`i.${fate}`), `${number(cut[fate])} ${fate}`)));
  const besides = [
    cut.shortened_tools > 0 && h("p.quiet", `The descriptions of ${counted(cut.shortened_tools, "tool")} are shortened.`),
    cut.summary && h("p.quiet", "The model wrote a summary of what is gone."),
  ];
  if (!map) return [legend, besides];
  return [
    legend,
    h("ol.map", map.messages.map(chip)),
    besides,
    fold(`groups ${cut.id}`, "minor", "By role and tool", () => groupsTable(map)),
    fold(`messages ${cut.id}`, "minor", "Each message, with its size and why it stays", () => messagesTable(map)),
  ];
}

/** The label of a message or a group of messages. Null `tools` stands for the tools that are too rare to list. */
function kindOf({ role, tools, count }) {
  if (role === null) return counted(count, "more message");
  if (tools?.length === 0) return role;
  const names = tools ? named(tools.join(", ")) : "other tools";
  return role === "assistant" ? ["calls ", names] : [names, " result"];
}

function chip(message) {
  const fate = message.fate ?? "mixed";
  const label = [message.role && h("small", message.number), h("span", kindOf(message)), h("span.unseen", `, ${fate}`)];
  return h(`li.${fate}${message.role ? "" : ".run"}`, label);
}

function groupsTable({ groups }) {
  const rows = groups.map((group) => [kindOf(group), ...FATES.map((fate) => number(group[fate]))]);
  return table(["Messages", "#Whole", "#Shortened", "#Gone"], rows);
}

function messagesTable({ messages }) {
  const rows = messages.map((message) => [
    message.role ? message.number : "…",
    [kindOf(message), message.files?.map((path) => h("p.path", named(path))), message.begins && h("p.quiet.begins", named(message.begins))],
    number(message.tokens),
    message.fate ?? "mixed",
    REASONS[message.reason] ?? message.reason,
  ]);
  return h("div.scrolls", table(["#No.", "Message", "#Tokens", "=Fate", "Stays as"], rows));
}
