// The search for a message, which shows its delivery status in each group.

import { address, get, Refusal } from "./api.js";
import { Bodies } from "./body.js";
import {
  badge,
  card,
  choices,
  facts,
  field,
  groupLink,
  h,
  heading,
  note,
  searchForm,
  show,
  table,
  topicLink,
} from "./elements.js";
import { count, time } from "./format.js";
import { numbers } from "./listing.js";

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

/**
 * @param {any} message
 * @param {Bodies} bodies
 */
function messageCard(message, bodies) {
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
    ...bodies.of(message),
    h("details", {}, h("summary", {}, "Properties"), facts(Object.entries(message.properties))),
  );
}

/**
 * The heading of the two ways to search.
 * @param {"messages" | "by-time"} page
 * @param {string} topic
 */
export function searchHeading(page, topic) {
  const ways = choices([
    ["By id or key", address("messages", { topic }), page === "messages"],
    ["By topic and time", address("by-time", { topic }), page === "by-time"],
  ]);
  return heading("Where is my message?", ways);
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function messages(parameters) {
  const asked = { id: parameters.get("id") ?? "", topic: parameters.get("topic") ?? "" };
  const id = h("input", { value: asked.id, required: "", "data-control": "id" });
  const topic = h("input", { value: asked.topic, "data-control": "topic" });
  const form = searchForm([field("Message id or key", id), field("Topic (optional)", topic)], () =>
    address("messages", { id: id.value.trim(), topic: topic.value.trim() }),
  );
  const content = h("div", {});
  const view = {
    title: "Messages",
    nodes: [searchHeading("messages", asked.topic), form, content],
  };
  if (asked.id === "") {
    show(content, note("See where a message is stored, and what each group did with it."));
    return { ...view, refresh: async () => id.focus() };
  }
  const bodies = new Bodies(content);
  show(content, note("Searching…"));
  async function refresh() {
    try {
      const { messages, has_more } = await get("stories", asked);
      await bodies.load(messages);
      const more = has_more && note("These are the newest. Older messages may have the key too.");
      const cards = messages.toReversed().map((/** @type {any} */ it) => messageCard(it, bodies));
      show(content, more, ...cards);
    } catch (error) {
      // Through an outage, the last answer stays.
      if (!(error instanceof Refusal && error.status < 500)) throw error;
      show(content, error.status === 404 && card(null, note(`Not found: ${error.message}.`)));
      if (error.status !== 404) throw error;
    }
  }
  return { ...view, refresh, every: 2000 };
}
