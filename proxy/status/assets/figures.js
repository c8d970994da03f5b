// The bar, and the chart of a conversation's turns.
"use strict";

const LEAST_COLUMNS = 24;
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

/** The number of the turn that the user has picked in each conversation's chart. */
const pickedTurns = new Map();

/** The id of the conversation whose readout is showing, or null. */
let readoutOf = null;

/** Parts of a whole, side by side, each as `[className, tokens]`. A reserve lies at the far end. */
function bar(whole, parts) {
  const scale = Math.max(whole, sum(parts.map(([, tokens]) => tokens)));
  const segments = parts.map(([name, tokens]) => {
    const segment = h(`i.${name}`);
    segment.style.width = percent(tokens / scale, 2);
    return segment;
  });
  return h("div.bar", segments);
}

const firstTurn = ({ turns, turn_count }) => turn_count - turns.length + 1;
const columnsOf = ({ turns }) => Math.max(turns.length, LEAST_COLUMNS);
const readAgain = ({ misses }) => sum(misses.map((miss) => miss.tokens));

function pickedTurn(conversation, wanted = pickedTurns.get(conversation.id) ?? Infinity) {
  return Math.min(Math.max(wanted, firstTurn(conversation)), conversation.turn_count);
}

/** The turn that a key or a pointer on the chart asks for, or null for a key that means nothing there. */
function turnAskedFor(event, chartElement, conversation) {
  if (event.type === "keydown") {
    return event.key in KEY_STEPS ? pickedTurn(conversation, pickedTurn(conversation) + KEY_STEPS[event.key]) : null;
  }
  const { left, width } = chartElement.getBoundingClientRect();
  const column = Math.floor(((event.clientX - left) / width) * columnsOf(conversation));
  return pickedTurn(conversation, firstTurn(conversation) + column);
}

function turnInWords({ time, server, prompt, cached, compacted, misses }, turnNumber) {
  return [
    `Turn ${turnNumber}: ${counted(prompt, "token")}${compacted ? ", after a new cut" : ""}.`,
    `Answered at ${clock(time)} by ${hostOf(server)}.`,
    cached === null ? "The server reports no cache figures." : `${number(cached)} came from the cache.`,
    ...misses.map(({ tokens, text }) => `${number(tokens)} read again: ${text}`),
  ];
}

/** The picked turn's figures, on a line under the row so that they cover nothing. */
function readout(conversation) {
  const picked = pickedTurn(conversation);
  const [first, ...rest] = turnInWords(conversation.turns[picked - firstTurn(conversation)], picked);
  return keyed("readout", h("p.readout", h("b", first), ` ${rest.join(" ")}`));
}

/** A column for each turn's prompt, against the window if that is known. It is a slider over the turns. */
function chart(conversation) {
  const { turns, turn_count, window, trigger } = conversation;
  const [first, picked] = [firstTurn(conversation), pickedTurn(conversation)];
  const top = Math.max(window ?? 1, ...turns.map((turn) => turn.prompt));
  const step = 1 / columnsOf(conversation);
  const level = (tokens) => percent(1 - tokens / top, 2);

  const columns = turns.map((turn, index) => {
    const { prompt, cached, compacted } = turn;
    const [x, middle] = [percent(index * step, 2), percent((index + 0.39) * step, 2)];
    const block = (name, tokens) =>
      svg("rect", { class: name, x, y: level(tokens), width: percent(0.78 * step, 2), height: percent(tokens / top, 2) });
    return svg(
      "g",
      {},
      readoutOf === conversation.id && first + index === picked && block("picked", top),
      block(cached === null ? "unreported" : "read", prompt),
      readAgain(turn) > 0 && block("again", Math.min(cached + readAgain(turn), prompt)),
      cached > 0 && block("cached", Math.min(cached, prompt)),
      compacted && svg("line", { class: "drop", x1: middle, x2: middle, y1: 4, y2: level(prompt) }),
      compacted && svg("circle", { class: "compaction", cx: middle, cy: 4, r: 3.5 }),
    );
  });
  const line = trigger > 0 && svg("line", { class: "trigger", x1: 0, x2: "100%", y1: level(trigger), y2: level(trigger) });
  const words = turnInWords(turns[picked - first], picked);
  return set(h("div.chart", svg("svg", {}, line, columns)), {
    role: "slider",
    tabindex: 0,
    "aria-label": "Prompt size at each turn",
    "aria-valuemin": first,
    "aria-valuemax": turn_count,
    "aria-valuenow": picked,
    "aria-valuetext": words.join(" "),
  });
}
