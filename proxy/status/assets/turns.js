// "What did the model get?": one turn of the recording, as it was forwarded.
"use strict";

/** The number of the turn that is shown of each conversation. It stays while later turns come. */
const shownTurns = new Map();

/** The number of the last recorded turn. A request that failed is recorded as the turn that it would have been. */
const lastTurn = ({ turn_count, ending }) => Math.max(turn_count, ending?.turn ?? 1);

function showTurn({ id }, turn) {
  fetched.delete(`turns/${id}/${shownTurns.get(id)}.json`);
  shownTurns.set(id, turn);
  folds.set(`got ${id}`, true);
}

function turnPanel(conversation) {
  const off = h("p.quiet", "To see the text of any turn here, start Elbowroom with ", h("code", "--record FOLDER"), ".");
  const open = () => fold(`got ${conversation.id}`, "minor", "The prompt and the reply of any turn", () => turnViewer(conversation));
  return h("section.got", h("h4", "What the model got"), latest.recording ? open() : off);
}

function turnViewer(conversation) {
  const { id, revision, turn_count } = conversation;
  const last = lastTurn(conversation);
  if (!shownTurns.has(id)) shownTurns.set(id, last);
  const turn = shownTurns.get(id);
  // Only a turn that has not been answered yet can still change.
  const { json, error } = fetchedAt(`turns/${id}/${turn}.json`, turn <= turn_count ? 0 : `${revision} ${last}`);
  const step = (label, to) => set(h("button", label), { "data-turn": to, ...((to < 1 || to > last) && { disabled: "" }) });
  const field = set(h("input"), { type: "number", min: 1, max: last, value: turn });
  const picker = h("div.turn", h("label", "Turn ", field, ` of ${number(last)}`), step("Earlier", turn - 1), step("Later", turn + 1));
  return [picker, json ? turnBody(id, json) : h("p.quiet", error ?? "Reading the recording…")];
}

function turnBody(id, turn) {
  const { difference, files, messages, prompt, tools, reply, command } = turn;
  const block = (label, text) => text && [h("p.quiet", named(label)), set(h("pre", text), { tabindex: 0 })];
  const said = [block("thinking", reply.thinking), block("text", reply.text), reply.calls.map((call) => block(`calls ${call.name}`, call.arguments))];
  const changed = difference && [h("p", `Since the turn before, the client has changed ${difference.where}:`), h("pre", `- ${difference.before}\n+ ${difference.after}`)];
  const chips = files.map(({ path, fate }) => h(`li.${fate}`, h("span", named(path)), h("small", ` ${fate}`)));
  return h(
    "div",
    h("p", turnInBrief(turn)),
    changed && h("div.notice", changed),
    files.length > 0 && h("ul.map.files", chips),
    messages.length > 0 && fold(`stayed ${id}`, "minor", "What stayed and what went", () => messagesTable(turn)),
    tools && fold(`tools ${id}`, "minor", "The tools", () => block("tools", tools)),
    prompt.length > 0 && fold(`prompt ${id}`, "minor.prompt", `The prompt, in ${counted(prompt.length, "message")}`, () => prompt.map(({ role, text }) => block(role, text || " "))),
    present(said).length > 0 && fold(`reply ${id}`, "minor.reply", "The reply", () => said),
    h("p.quiet", "In a terminal: ", h("code", command)),
  );
}

function turnInBrief({ time, error, server, tokens, changes, attempts, requests }) {
  return present([
    server ? `About ${counted(tokens, "token")} went to ${hostOf(server)}.` : "Nothing was forwarded.",
    `It ${error ? `failed with ${error}` : "was answered"} at ${clock(time)}.`,
    changes?.length > 0 && `Changes: ${changes.join(", ")}.`,
    requests > 1 && `This is the last of the agent's ${requests} requests for the turn.`,
    attempts > 1 && `This is the last of ${attempts} attempts.`,
  ]).join(" ");
}
