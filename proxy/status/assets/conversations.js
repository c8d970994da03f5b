// A conversation's row, and the details that it opens to.
"use strict";

const RECENT_SECONDS = 300;
const FEW_ONE_SHOTS = 3;
const MISSES_LISTED = 8;
const PHASES = {
  held: "waiting for the server to be back",
  preparing: "waiting to be sent",
  queued: "waiting in the queue",
  paused: "paused in the middle of its reply",
  summarising: "running a summary",
  sent: "running",
};

/** Recent conversations keep their places while they take turns. The rest follow, latest first. */
function inOrder(conversations) {
  const isRecent = ({ id, seconds_ago }) => seconds_ago < RECENT_SECONDS || folds.get(`details ${id}`);
  const recent = conversations.filter(isRecent).sort((a, b) => a.id - b.id);
  return [...recent, ...conversations.filter((conversation) => !isRecent(conversation))];
}

/** Agents come first. One-shot requests follow, and more than a few are folded away. */
function conversationRows(conversations) {
  const agents = inOrder(conversations.filter((each) => !each.one_shot)).map(conversationRow);
  const oneShots = conversations.filter((each) => each.one_shot).sort((a, b) => b.id - a.id);
  if (oneShots.length === 0) return agents;
  const counts = {
    running: oneShots.filter((each) => each.state === "running").length,
    waiting: oneShots.filter((each) => each.state === "waiting").length,
    failed: oneShots.filter((each) => isFault(each.failure)).length,
  };
  const states = Object.entries(counts).map(([state, count]) => count > 0 && h(`span.state.${state}`, `${count} ${state}`));
  const summary = [h("span", counted(oneShots.length, "one-shot request")), states];
  const isOpenAtFirst = oneShots.length <= FEW_ONE_SHOTS || agents.length === 0;
  return [...agents, fold("one-shots", "one-shots", summary, () => oneShots.map(conversationRow), isOpenAtFirst)];
}

function conversationRow(conversation) {
  const { id, request, failure, advice, turn_count } = conversation;
  const summary = [h("span", cutsInBrief(conversation)), h("span", missesInBrief(conversation))];
  const details = () => h("div.panels", eventsPanel(conversation), cutsPanel(conversation), missesPanel(conversation), turnPanel(conversation));
  const row = h(
    "article.conversation",
    h("div.glance", whoOf(conversation), budgetOf(conversation), turnsOf(conversation), hitsOf(conversation)),
    request?.prefill && keyed("prefill", prefillOf(request.prefill)),
    readoutOf === id && turn_count > 0 && readout(conversation),
    failure ? keyed("failure", failureLine(failure)) : endingLine(conversation),
    advice && keyed("advice", h("p.notice", advice)),
    hasDetails(conversation) && fold(`details ${id}`, "details", summary, details),
  );
  return set(keyed(`conversation ${id}`, row), { "data-id": id });
}

const hasDetails = ({ turn_count, cut_count, revision, ending }) => turn_count > 1 || cut_count > 0 || revision > 0 || (latest.recording && ending);

function whoOf({ id, agent, model, route, fallback, server, state, request, failure, ending, seconds_ago }) {
  const isTrouble = failure ? isFault(failure) : ending?.is_trouble;
  const word = isFault(failure) ? "failed " : failure ? "interrupted " : isTrouble ? "stopped " : "";
  const now = request
    ? h(`p.state.${state}`, requestInWords(state, request))
    : h(`p.state.${isTrouble ? "failed" : "idle"}`, word + ago(seconds_ago));
  const where = fallback
    ? h("p.quiet.fallback", named(fallback.model), " on ", named(fallback.route), ", the fallback")
    : h("p.quiet", named(model), " on ", named(route));
  return h("div.who", h("h3", named(agent), " ", h("small", `#${id}`)), where, server && h("p.quiet", hostOf(server)), now);
}

function requestInWords(state, { phase, seconds, waited }) {
  const hasWaited = state === "running" && waited > 0;
  const time = hasWaited ? `${duration(seconds - waited)}, after waiting ${duration(waited)}` : duration(seconds);
  return `${PHASES[phase]}, ${time}${phase === "paused" ? " in all" : ""}`;
}

/** The line that says how a conversation ended. It is left out while an agent is merely between two turns. */
function endingLine({ ending, one_shot, seconds_ago }) {
  const isUsual = !ending?.is_trouble && (one_shot || (ending?.kind === "called" && seconds_ago < 60));
  if (!ending || isUsual) return null;
  return keyed("ending", h(ending.is_trouble ? "p.failure.grave" : "p.ending.quiet", h("b", minute(ending.time)), ` ${ending.text}`));
}

/** Whether a request failed for any reason other than its client hanging up. */
const isFault = (failure) => Boolean(failure) && failure.error !== "client_left";

function failureLine(failure) {
  const verb = isFault(failure) ? "Failed" : "Interrupted";
  const { status, cause, count, time } = failure;
  const when = count > 1 ? ` ${number(count)} times, last at ${clock(time)}` : ` at ${clock(time)}`;
  return h(isFault(failure) ? "p.failure.grave" : "p.failure", h("b", verb, status && ` with ${status}`), `${when}. ${cause}`);
}

function prefillOf({ total, read, cached }) {
  const words = `Reading the prompt: ${number(read)} of about ${number(total)} tokens, ${number(cached)} from the cache`;
  const progress = set(bar(total, [["cached", cached], ["read", read - cached]]), {
    role: "progressbar",
    "aria-label": "Prompt read",
    "aria-valuenow": Math.round((100 * read) / total),
  });
  return h("div.prefill", progress, h("p.quiet", words));
}

/** The window that the conversation's server has now, which a restart may have changed since the last prompt. */
function currentWindow({ route, model, fallback, server }) {
  const place = fallback ?? { route, model };
  const models = latest.upstreams.find((upstream) => upstream.route === place.route)?.models ?? [];
  const found = models.find((each) => each.name === place.model && each.server === server);
  return found?.window_source === "discovered" && !found.may_have_changed ? found.window : null;
}

function budgetOf(conversation) {
  const { window, prompt, fixed, history, reserve } = conversation;
  if (prompt === null) return h("div.budget", h("p.quiet", "Nothing has been sent."));
  const size = h("b", number(prompt));
  if (window === null) return h("div.budget", h("p", size, " tokens"), h("p.quiet", "The window is not known."));
  const parts = Object.entries({ fixed, history, reserve }).filter(([, tokens]) => tokens !== null);
  const key = parts.map(([name, tokens]) => h("li", h(`i.${name}`), `${name} ${number(tokens)}`));
  const whole = ` of ${number(window)} tokens${prompt > window ? ", which is too long" : ""}`;
  const now = currentWindow(conversation);
  const changed = now && now !== window && h("p.quiet", `The server's window is now ${number(now)}.`);
  return h("div.budget", h("p", size, whole), bar(window, parts), h("ul.legend", key), changed);
}

function turnsOf(conversation) {
  const { turn_count, cut_count } = conversation;
  if (turn_count === 0) return h("div.turns", h("p.quiet", "No reply yet"));
  return h("div.turns", chart(conversation), h("p.quiet", `${counted(turn_count, "turn")}, ${counted(cut_count, "cut")}`));
}

function hitsOf({ turns }) {
  const reported = turns.filter((turn) => turn.cached !== null);
  const share = sum(reported.map((turn) => turn.cached)) / sum(reported.map((turn) => turn.prompt));
  return h("div.hits", h("b", reported.length ? percent(share) : "–"), h("p.quiet", "cache hits"));
}

/** A conversation's cache misses: the latest turn first, and within a turn the largest first. */
function missesOf(conversation) {
  const first = firstTurn(conversation);
  const all = conversation.turns.flatMap(({ misses }, index) => misses.map((miss) => ({ ...miss, turn: first + index })));
  return all.sort((a, b) => b.turn - a.turn || b.tokens - a.tokens);
}

function missesInBrief(conversation) {
  const [last] = missesOf(conversation);
  if (last) return `Turn ${last.turn} read ${counted(last.tokens, "token")} again: ${last.text}`;
  return conversation.turns.some((turn) => turn.cached !== null) ? "No cache misses" : "No cache figures";
}

function missesPanel(conversation) {
  const { id, turns, turn_count } = conversation;
  const misses = missesOf(conversation);
  const listed = (some) => table(["#Turn", "Cause", "#Tokens"], some.map(({ turn, text, tokens }) => [turn, text, number(tokens)]));
  const span = turns.length < turn_count ? `the last ${turns.length} turns` : counted(turns.length, "turn");
  const none = turns.some((turn) => turn.cached !== null) ? `No turn missed the cache, of ${span}.` : "The server has reported no cache figures.";
  const earlier = misses.slice(MISSES_LISTED);
  return h(
    "section.misses",
    h("h4", "Why prompts were read again"),
    misses.length ? listed(misses.slice(0, MISSES_LISTED)) : h("p.quiet", none),
    earlier.length > 0 && fold(`misses ${id}`, "minor", counted(earlier.length, "earlier miss", "earlier misses"), () => listed(earlier)),
    misses.length > 0 && h("p.quiet", `In all, ${counted(sum(turns.map(readAgain)), "token")} in ${span}.`),
  );
}
