// The list of topics, and one topic.

import { actionButton, PERMISSIONS } from "./actions.js";
import { address, get } from "./api.js";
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
  tiles,
  toolbar,
  topicLink,
} from "./elements.js";
import { bytes, count, rate } from "./format.js";
import { listing, numbers } from "./listing.js";

/** @param {{overdue: number, is_refused: boolean}} row */
export function overdueBytes({ overdue, is_refused }) {
  if (overdue === 0) return h("span", { class: "faint" }, "0");
  if (!is_refused) return badge(bytes(overdue), "warning");
  return badge(`${bytes(overdue)}, sends refused`, "bad");
}

/** What groups hold past its retention. */
export const OVERDUE = { title: "Overdue", cell: overdueBytes, isNumber: true };

/** @param {URLSearchParams} parameters */
export function topics(parameters) {
  /** @type {import("./listing.js").Listing["columns"]} */
  const columns = {
    name: { title: "Topic", cell: (row) => topicLink(row.name) },
    queues: numbers("Queues", "queues"),
    stored: numbers("Stored", "stored"),
    in_per_second: numbers("In/s", "in_per_second", rate),
    out_per_second: numbers("Out/s", "out_per_second", rate),
    groups: numbers("Groups", "groups"),
    lag: numbers("Largest lag", "lag"),
    overdue: OVERDUE,
  };
  const whenEmpty = "There are no topics yet.";
  const list = { page: "topics", title: "Topics", source: "topics", sort: "stored" };
  const action = actionButton("New topic", "topic/create");
  return listing({ ...list, columns, whenEmpty, action }, parameters);
}

/** The figures of one group on one topic. */
export const PROGRESS = [
  numbers("Out/s", "out_per_second", rate),
  numbers("In flight", "in_flight"),
  numbers("Lag", "lag"),
];

/**
 * @param {string} topic
 * @param {[first: number, end: number][]} ranges
 */
function queueTable(topic, ranges) {
  const rows = ranges.map(([first, end], queue) => ({ queue, first, end, stored: end - first }));
  const link = (/** @type {{queue: number}} */ { queue }) =>
    h("a", { href: address("queue", { topic, queue }) }, `Queue ${queue}`);
  const columns = [
    { title: "Queue", cell: link },
    numbers("First offset", "first"),
    numbers("Next offset", "end"),
    numbers("Stored", "stored"),
  ];
  return table(columns, rows, "");
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function topic(parameters) {
  const name = parameters.get("topic") ?? "";
  const content = h("div", {});
  async function refresh() {
    const { summary, config, retention_time, queues, groups } = await get("topic", { topic: name });
    const groupColumn = { title: "Group", cell: (/** @type {any} */ row) => groupLink(row.group) };
    const perm = PERMISSIONS[(config.perm >> 1) & 3];
    const present = {
      ...config.attributes,
      "retention.time": retention_time ?? "",
      topic: name,
      queues: config.read_queues,
      perm,
    };
    const settings = facts([
      ["Permission", perm],
      ["Read queues", count(config.read_queues)],
      ["Write queues", count(config.write_queues)],
      ...Object.entries(config.attributes),
    ]);
    show(
      content,
      tiles([
        ["Stored", count(summary.stored), "messages"],
        ["Messages in", rate(summary.in_per_second), "a second"],
        ["Messages out", rate(summary.out_per_second), "a second"],
        ["Largest lag", count(summary.lag), "messages"],
        ["Overdue", overdueBytes(summary), "held past retention"],
      ]),
      card(
        "Groups",
        table([groupColumn, ...PROGRESS, OVERDUE], groups, "No group has read this topic."),
        groups.length < summary.groups && note(`These are the ${groups.length} furthest behind.`),
      ),
      card(
        "Queues",
        queueTable(name, queues),
        queues.length < summary.queues && note(`These are the first ${queues.length}.`),
      ),
      card(
        "Settings",
        settings,
        toolbar(
          actionButton("Change", "topic/update", present),
          actionButton("Delete", "topic/delete", { topic: name }),
        ),
      ),
    );
  }
  const links = toolbar(
    actionButton("Send a message", "message/send", { topic: name }),
    button("Timers", address("timers", { topic: name })),
    button("Transactions", address("transactions", { topic: name })),
    button("Find a message", address("messages", { topic: name })),
  );
  return { title: name, nodes: [heading(name, links), content], refresh, every: 2000 };
}
