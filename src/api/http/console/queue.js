// The lists of messages: those of one queue, a group's dead letters, and a topic's by time.

import { actionButton } from "./actions.js";
import { address, get } from "./api.js";
import { isText } from "./body.js";
import {
  badge,
  button,
  card,
  choices,
  field,
  h,
  heading,
  note,
  searchForm,
  show,
  table,
  toolbar,
} from "./elements.js";
import { bytes, clock, count, day, time, zone } from "./format.js";
import { searchHeading } from "./messages.js";

/** @typedef {import("./elements.js").Column<any>} Column */

const DEAD_LETTER_PREFIX = "%DLQ%";
const BODY_CHARACTERS_IN_A_ROW = 100;

/** @param {any} message */
export function messageLink({ id, offset_id }) {
  return h("a", { href: address("messages", { id: offset_id }) }, h("code", {}, id ?? offset_id));
}

/** @param {any} message */
function bodyStart(message) {
  if (!isText(message))
    return h("span", { class: "faint" }, `${bytes(message.body_bytes)}, not text`);
  return h("code", { class: "clipped" }, message.body.slice(0, BODY_CHARACTERS_IN_A_ROW));
}

/** @type {Column} */
const TAG = { title: "Tag", cell: (message) => message.tag };

/**
 * @param {Column[]} others They come after the id and the time.
 * @returns {Column[]}
 */
const columnsWith = (...others) => [
  { title: "Message", cell: messageLink },
  { title: "Stored", cell: (message) => h("time", {}, time(message.stored_at)) },
  ...others,
  { title: "Keys", cell: (message) => message.keys.join(" ") || null },
  { title: "Body", cell: bodyStart },
];

/** @type {Column} */
const OFFSET = { title: "Offset", cell: (message) => count(message.offset) };

/**
 * @param {{group: string, queue: string}} place
 * @param {{offsets: number} | {before: number}} which
 * @param {string} [these] What follows the verb on each button.
 */
function deadLetterButtons(place, which, these = "") {
  const values = { ...place, ...which };
  return toolbar(
    actionButton(`Replay${these}`, "dead-letters/replay", values),
    actionButton(`Discard${these}`, "dead-letters/discard", values),
  );
}

/**
 * @param {{group: string, queue: string}} place
 * @param {number[]} settled The offsets of those that were replayed or discarded.
 */
function deadLetterColumns(place, settled) {
  const state = (/** @type {any} */ { offset }) =>
    settled.includes(offset) ? badge("replayed or discarded", "quiet") : badge("waiting", "bad");
  const from = (/** @type {any} */ message) => message.properties.RETRY_TOPIC ?? null;
  const buttons = (/** @type {any} */ { offset }) =>
    !settled.includes(offset) && deadLetterButtons(place, { offsets: offset });
  const columns = columnsWith(
    OFFSET,
    { title: "State", cell: state },
    { title: "From", cell: from },
  );
  return [...columns, { title: "", cell: buttons }];
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function queue(parameters) {
  const place = { topic: parameters.get("topic") ?? "", queue: parameters.get("queue") ?? "0" };
  const asked = { ...place, all: parameters.get("all") };
  const group =
    place.topic.startsWith(DEAD_LETTER_PREFIX) && place.topic.slice(DEAD_LETTER_PREFIX.length);
  const title = group ? `Dead letters of ${group}` : `${place.topic}, queue ${place.queue}`;
  const content = h("div", {});
  async function refresh() {
    const answer = await get("queue", { ...asked, before: parameters.get("before") });
    const { range, newer, older, waiting, settled, messages } = answer;
    const stored = `${count(range[1] - range[0])} stored`;
    // The newest page names no offset, so that it follows the queue.
    const newerPage = { ...asked, before: newer < range[1] ? newer : null };
    const letters = { group: group || "", queue: place.queue };
    const pager = h(
      "div",
      { class: "pager" },
      h("span", {}, group ? `${count(waiting)} waiting, ${stored}` : stored),
      Boolean(group) && waiting > 1 && deadLetterButtons(letters, { before: range[1] }, " all"),
      button("Newer", newer !== null && address("queue", newerPage)),
      button("Older", older !== null && address("queue", { ...asked, before: older })),
    );
    const columns = group ? deadLetterColumns(letters, settled) : columnsWith(OFFSET, TAG);
    const whenEmpty =
      group && !asked.all ? "No dead letter waits here." : "There are no messages here.";
    show(content, card(null, table(columns, messages, whenEmpty), pager));
  }
  const view = { title, refresh, every: 2000 };
  if (!group) {
    const back = button("Topic", address("topic", { topic: place.topic }));
    return { ...view, nodes: [heading(title, back), content] };
  }
  const kinds = choices([
    ["Waiting", address("queue", place), !asked.all],
    ["All", address("queue", { ...place, all: 1 }), Boolean(asked.all)],
  ]);
  return { ...view, nodes: [heading(title, kinds), content] };
}

/**
 * @param {string} name
 * @param {string | null} millis
 */
function timeInput(name, millis) {
  const value = millis ? `${day(Number(millis))}T${clock(Number(millis))}` : "";
  return h("input", { type: "datetime-local", step: 1, value, "data-control": name });
}

/**
 * @param {HTMLInputElement} input
 * @param {number} added
 */
const millisOf = ({ value }, added) => (value ? new Date(value).getTime() + added : null);

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function byTime(parameters) {
  const asked = Object.fromEntries(parameters);
  const topic = h("input", { value: asked.topic ?? "", required: "", "data-control": "topic" });
  const [from, until] = ["from", "until"].map((name) => timeInput(name, parameters.get(name)));
  const fields = [
    field("Topic", topic),
    field(`From (${zone(Date.now())})`, from),
    field(`Until (${zone(Date.now())})`, until),
  ];
  // The last second counts whole.
  const form = searchForm(fields, () =>
    address("by-time", {
      topic: topic.value.trim(),
      from: millisOf(from, 0),
      until: millisOf(until, 999),
    }),
  );
  const content = h("div", {});
  const nodes = [searchHeading("by-time", topic.value), form, content];
  if (!asked.topic) {
    show(content, note("List a topic's messages, oldest first. Both times may be left empty."));
    return { title: "Messages", nodes, refresh: async () => topic.focus() };
  }
  const columns = columnsWith({ title: "Queue", cell: (it) => count(it.queue) }, OFFSET, TAG);
  async function refresh() {
    const { at, ...range } = asked;
    const [time = range.from, queue, offset] = at?.split("-") ?? [];
    const { messages, next } = await get("by-time", { ...range, from: time, queue, offset });
    const later = next && { ...range, at: `${next.time}-${next.queue}-${next.offset}` };
    const pager = h(
      "div",
      { class: "pager" },
      h("span", {}, "Oldest first"),
      button("First", at !== undefined && address("by-time", range)),
      button("Later", later !== null && address("by-time", later)),
    );
    show(
      content,
      card(null, table(columns, messages, "No message was stored in that time."), pager),
    );
  }
  return { title: "Messages", nodes, refresh, every: 3000 };
}
