// Who uses what: the shared limits, the heaviest topics and users, the refusals and the quotas.

import { get } from "./api.js";
import { badge, card, h, heading, show, table, tiles, topicLink } from "./elements.js";
import { bytes, count, rate, span } from "./format.js";

/** @typedef {import("./elements.js").Column<any>} Column */

/** @type {Record<string, string>} */
const LIMITS = {
  timers: "Timers",
  transactions: "Open transactions",
  set_aside: "Transactions set aside",
  unacknowledged: "Unacknowledged",
  dedup_keys: "De-duplication keys",
  members: "Members",
  locks: "Queue locks",
  offsets: "Offsets",
};

/**
 * @param {string} title
 * @param {string} key
 * @param {(value: any) => string} format
 * @returns {Column}
 */
const figure = (title, key, format = count) => ({
  title,
  cell: (row) => format(row[key]),
  isNumber: true,
});

/** @param {any} flow */
const perSecond = (flow) => rate(flow.messages_per_second);

/** @param {any} topic */
function topicName({ name, window_that_fits }) {
  const warning =
    window_that_fits && badge(`window fits only ${span(window_that_fits)}`, "warning");
  return h("span", {}, topicLink(name), " ", warning || null);
}

const OF_BOTH = [
  figure("In/s", "sent", perSecond),
  figure("Out/s", "read", perSecond),
  figure("Timers", "timers"),
  figure("Transactions", "transactions"),
];

/** @type {Column[]} */
const TOPICS = [
  { title: "Topic", cell: topicName },
  ...OF_BOTH,
  figure("Unacknowledged", "unacknowledged"),
  figure("Keys", "dedup_keys"),
  figure("Memory", "memory", bytes),
  figure("Refused", "refused"),
];

/** @type {Column[]} */
const USERS = [
  { title: "User", cell: (row) => row.name },
  ...OF_BOTH,
  figure("Connections", "connections"),
  figure("Refused", "refused"),
];

/** @type {Column[]} */
const REFUSALS = [
  { title: "Cause", cell: (row) => row.cause },
  { title: "Topic", cell: (row) => row.topic && topicLink(row.topic) },
  { title: "User", cell: (row) => row.user },
  figure("Since the start", "count"),
];

/** @type {Column[]} */
const QUOTAS = [
  { title: "For", cell: (row) => row.subject + (row.remark ? ` (${row.remark})` : "") },
  figure("Sent/s", "send_rate"),
  figure("Bytes sent/s", "send_bytes", bytes),
  figure("Read/s", "read_rate"),
  figure("Bytes read/s", "read_bytes", bytes),
  figure("Connections", "connections"),
  figure("Timers", "timers"),
  figure("Transactions", "transactions"),
];

/** @returns {import("./api.js").View} */
export function usage() {
  const content = h("div", {});
  async function refresh() {
    const { usage, quotas } = await get("usage", {});
    const used = usage.limits.filter((/** @type {any} */ limit) => limit.used > 0);
    const tile = (/** @type {any} */ it) => [
      LIMITS[it.name],
      count(it.used),
      `of ${count(it.size)}`,
    ];
    show(
      content,
      heading("Usage"),
      tiles([
        ["Shared memory", bytes(usage.memory_used), `of ${bytes(usage.memory_bytes)}`],
        ...used.map(tile),
      ]),
      card(
        "Heaviest topics",
        table(TOPICS, usage.topics, "No topic has been used since the start."),
      ),
      card(
        "Heaviest users",
        table(USERS, usage.users, "Users are known only under access control."),
      ),
      card("Refusals", table(REFUSALS, usage.refusals, "No request has been refused.")),
      card("Quotas", table(QUOTAS, quotas, "Set one with ringmq quota set.")),
    );
  }
  return { title: "Usage", nodes: [content], refresh, every: 2000 };
}
