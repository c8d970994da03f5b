// "What happened?": the day's trouble, and one conversation's events. The proxy writes the sentences.
"use strict";

const TROUBLE_LISTED = 5;
const EVENTS_LISTED = 8;

function eventRow({ time, last_time, is_trouble, text }, before, after) {
  const when = [...new Set([minute(time), minute(last_time)])].join(" to ");
  return h(is_trouble ? "li.trouble" : "li", h("time", when), h("p", before, text, after));
}

/** Lists the first `most` events, and puts the rest in a fold. */
function eventList(key, events, most, row) {
  const list = (some) => h("ol.events", some.map(row));
  const earlier = events.slice(most);
  return present([list(events.slice(0, most)), earlier.length > 0 && fold(key, "minor", counted(earlier.length, "earlier event"), () => list(earlier))]);
}

function troubleRows(trouble) {
  const who = ({ agent, conversation }) => agent && [h("b", named(agent)), conversation && h("small", ` #${conversation}`), " "];
  return eventList("troubles", trouble, TROUBLE_LISTED, (event) => eventRow(event, who(event)));
}

function eventsPanel({ id, revision }) {
  const day = fetchedAt(`report/${id}.json`, revision).json;
  const link = ({ turn }) => latest.recording && set(h("button", `turn ${turn}`), { "data-turn": turn });
  const events = day?.events.toReversed() ?? [];
  return h(
    "section.happened",
    h("h4", "What happened"),
    day && h("p.quiet", `It began at ${clock(day.began)}. ${events.length ? `In the last day: ${day.summary || "see below"}.` : "There is nothing to report of the last day."}`),
    events.length > 0 && eventList(`events ${id}`, events, EVENTS_LISTED, (event) => eventRow(event, null, link(event))),
    day?.is_complete === false && h("p.quiet", "The day had more events than are kept, so the earliest are missing."),
  );
}
