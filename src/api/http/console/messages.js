// The search for a message, which shows its delivery status in each group, and the page that lists
// the messages of one queue.

import { address, get, Refusal } from "./api.js";
import {
  badge,
  button,
  card,
  facts,
  groupLink,
  h,
  heading,
  note,
  show,
  table,
  topicLink,
} from "./elements.js";
import { bytes, count, time } from "./format.js";
import { numbers } from "./listing.js";

const DEAD_LETTER_PREFIX = "%DLQ%";
const BODY_CHARACTERS_IN_A_ROW = 100;

/** @type {Record<string, Parameters<typeof badge>>} */
const STATES = {
  stored: ["stored", "good"],
  timer_waiting: ["waiting for its timer", "busy"],
  recalled: ["recalled", "quiet"],
  transaction_open: ["transaction open", "warning"],
  rolled_back: ["rolled back", "quiet"],
  set_aside: ["transaction never settled", "bad"],
  waiting: ["waiting", "quiet"],
  filtered_out: ["filtered out", "quiet"],
  in_flight: ["in flight", "busy"],
  consumed: ["consumed", "good"],
  retrying: ["retrying", "warning"],
  dead_lettered: ["dead-lettered", "bad"],
  broadcast: ["broadcast", "quiet"],
};

/** @type {Record<string, string>} */
const WORD_BEFORE_TIME = { in_flight: "until", retrying: "due", dead_lettered: "since" };

/** @param {string} state */
const stateBadge = (state) => badge(...STATES[state]);

/** @param {any} delivery */
function explain({ state, at, detail }) {
  return h(
    "span",
    {},
    detail,
    at !== null && h("small", {}, `${WORD_BEFORE_TIME[state]} ${time(at)}`),
  );
}

/** @type {import("./elements.js").Column<any>[]} */
const DELIVERY_COLUMNS = [
  { title: "Group", cell: (delivery) => groupLink(delivery.group) },
  { title: "State", cell: (delivery) => stateBadge(delivery.state) },
  { title: "Why", cell: explain },
  numbers("Retries", "retries"),
];

/** @param {any} message */
function body({ body, body_bytes, is_body_cut }) {
  if (body === null) return note(`The body is not text. It takes ${bytes(body_bytes)}.`);
  return h("pre", { class: "body" }, body, is_body_cut && h("span", { class: "faint" }, " …"));
}

/** @param {any} message */
function messageCard(message) {
  const { topic, queue, offset, state } = message;
  const position = offset === null ? "" : `, queue ${queue}, offset ${count(offset)}`;
  const title = h("span", {}, h("code", {}, message.id ?? message.offset_id), stateBadge(state));
  return card(
    title,
    facts([
      ["Where", h("span", {}, topicLink(topic), position)],
      ["Sent", `${time(message.sent_at)} from ${message.sent_from}`],
      ["Stored", time(message.stored_at)],
      ["Due", message.due_at !== null && time(message.due_at)],
      ["Tag", message.tag],
      ["Keys", message.keys.join(" ")],
      ["Offset id", h("code", {}, message.offset_id)],
    ]),
    state === "stored" && table(DELIVERY_COLUMNS, message.groups, "No group reads this topic."),
    body(message),
    h("details", {}, h("summary", {}, "Properties"), facts(Object.entries(message.properties))),
  );
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function messages(parameters) {
  const asked = { id: parameters.get("id") ?? "", topic: parameters.get("topic") ?? "" };
  const input = (/** @type {"id" | "topic"} */ name, /** @type {string} */ label) =>
    h("input", { name, value: asked[name], placeholder: label, "aria-label": label });
  const [id, topic] = [input("id", "Message id or key"), input("topic", "Topic (optional)")];
  id.required = true;
  const form = h("form", { class: "search" }, id, topic, h("button", {}, "Find"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const wanted = address("messages", { id: id.value.trim(), topic: topic.value.trim() });
    // The same search again shows what has happened since.
    if (wanted === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = wanted;
  });
  const content = h("div", {});
  async function refresh() {
    if (asked.id === "") {
      id.focus();
      return show(content, note("See where a message is stored, and what each group did with it."));
    }
    show(content, note("Searching…"));
    try {
      const { messages, has_more } = await get("stories", asked);
      const more = has_more && note("These are the newest. Older messages may have the key too.");
      show(content, more, ...messages.toReversed().map(messageCard));
    } catch (error) {
      show(content);
      if (!(error instanceof Refusal && error.status === 404)) throw error;
      show(content, card(null, note(`Not found: ${error.message}.`)));
    }
  }
  return { title: "Messages", nodes: [heading("Where is my message?"), form, content], refresh };
}

/** @param {any} message */
function messageLink({ id, offset_id }) {
  return h("a", { href: address("messages", { id: offset_id }) }, h("code", {}, id ?? offset_id));
}

/** @param {any} message */
function bodyStart({ body, body_bytes }) {
  if (body === null) return h("span", { class: "faint" }, `${bytes(body_bytes)}, not text`);
  return h("code", { class: "clipped" }, body.slice(0, BODY_CHARACTERS_IN_A_ROW));
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function queue(parameters) {
  const asked = { topic: parameters.get("topic") ?? "", queue: parameters.get("queue") ?? "0" };
  const group =
    asked.topic.startsWith(DEAD_LETTER_PREFIX) && asked.topic.slice(DEAD_LETTER_PREFIX.length);
  const title = group ? `Dead letters of ${group}` : `${asked.topic}, queue ${asked.queue}`;
  /** @type {import("./elements.js").Column<any>[]} */
  const columns = [
    { title: "Offset", cell: (message) => count(message.offset) },
    { title: "Stored", cell: (message) => h("time", {}, time(message.stored_at)) },
    { title: "Message", cell: messageLink },
    group
      ? { title: "From", cell: (message) => message.properties.RETRY_TOPIC ?? "" }
      : { title: "Tag", cell: (message) => message.tag },
    { title: "Keys", cell: (message) => message.keys.join(" ") },
    { title: "Body", cell: bodyStart },
  ];
  const content = h("div", {});
  async function refresh() {
    const answer = await get("queue", { ...asked, before: parameters.get("before") });
    const [[first, last], [start, end]] = [answer.range, answer.shown];
    const pager = h(
      "div",
      { class: "pager" },
      h("span", {}, `${count(last - first)} stored`),
      button("Newer", end < last && address("queue", { ...asked, before: end + answer.per_page })),
      button("Older", start > first && address("queue", { ...asked, before: start })),
    );
    show(
      content,
      card(null, table(columns, answer.messages, "There are no messages here."), pager),
    );
  }
  const back = button("Topic", address("topic", { topic: asked.topic }));
  const replay = h("code", {}, `ringmq dlq replay ${group}`);
  const hint = group ? [h("p", { class: "note" }, "To deliver them again: ", replay)] : [];
  return { title, nodes: [heading(title, back), content, ...hint], refresh };
}
