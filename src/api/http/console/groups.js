// The list of consumer groups, one group, and the groups that have dead letters.

import { actionButton } from "./actions.js";
import { address, get } from "./api.js";
import { lagAcrossBrokers } from "./cluster.js";
import {
  badge,
  card,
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
import { count, rate, span } from "./format.js";
import { listing, numbers } from "./listing.js";
import { OVERDUE, overdueBytes, PROGRESS } from "./topics.js";

/** @type {Record<string, string>} */
const WORDS = {
  CONSUME_ACTIVELY: "pull",
  CONSUME_PASSIVELY: "push",
  CONSUME_POP: "pop",
  CLUSTERING: "shares the messages",
  BROADCASTING: "gets every message",
};

/** @param {string} group */
const deadLettersOf = (group) => address("queue", { topic: `%DLQ%${group}` });

/** @param {{name: string, dead_letters: number}} row */
function deadLetterCount({ name, dead_letters }) {
  if (dead_letters === 0) return h("span", { class: "faint" }, "0");
  return h("a", { class: "alarming", href: deadLettersOf(name) }, count(dead_letters));
}

const DEAD_LETTERS = { title: "Dead letters", cell: deadLetterCount, isNumber: true };

/** @param {URLSearchParams} parameters */
export function groups(parameters) {
  /** @type {import("./listing.js").Listing["columns"]} */
  const columns = {
    name: { title: "Group", cell: (row) => groupLink(row.name) },
    members: numbers("Members", "members"),
    topics: numbers("Topics", "topics"),
    out_per_second: numbers("Out/s", "out_per_second", rate),
    in_flight: numbers("In flight", "in_flight"),
    lag: numbers("Lag", "lag"),
    overdue: OVERDUE,
    dead_letters: DEAD_LETTERS,
  };
  const whenEmpty = "There are no consumer groups yet.";
  const list = { page: "groups", title: "Consumer groups", source: "groups", sort: "lag" };
  const action = actionButton("New group", "group/create");
  return listing({ ...list, columns, whenEmpty, action }, parameters);
}

/** @param {URLSearchParams} parameters */
export function deadLetters(parameters) {
  /** @type {import("./listing.js").Listing["columns"]} */
  const columns = {
    name: { title: "Group", cell: (row) => h("a", { href: deadLettersOf(row.name) }, row.name) },
    dead_letters: DEAD_LETTERS,
  };
  const whenEmpty = "No group has dead letters.";
  const list = { page: "dead-letters", title: "Dead letters", source: "groups" };
  const fixed = { dead: 1 };
  return listing({ ...list, fixed, sort: "dead_letters", columns, whenEmpty }, parameters);
}

/** @type {import("./elements.js").Column<any>[]} */
const MEMBER_COLUMNS = [
  { title: "Client id", cell: (member) => member.id },
  { title: "Address", cell: (member) => member.address },
  { title: "Language", cell: (member) => member.language },
  { title: "Type", cell: (member) => WORDS[member.consume_type] ?? member.consume_type },
  { title: "Model", cell: (member) => WORDS[member.model] ?? member.model },
];

/** @param {any} row */
function headOf({ head }) {
  if (!head?.offsetId) return null;
  const link = h("a", { href: address("messages", { id: head.offsetId }) }, head.id);
  const tries = head.tries === 1 ? "1 try" : `${count(head.tries)} tries`;
  const details = h("small", {}, `${span(head.ageMillis / 1000)} old, ${tries}`);
  return h("span", {}, h("code", {}, link), details);
}

/** @param {any} row */
function queueLink({ topic, queue }) {
  return h("a", { href: address("queue", { topic, queue }) }, `${topic}, queue ${queue}`);
}

/** @param {{group: string, topic: string}} values */
const resetButtons = (values) =>
  toolbar(
    actionButton("To start", "group/reset", { ...values, to: "start" }),
    actionButton("To end", "group/reset", { ...values, to: "end" }),
    actionButton("To a time", "group/reset", values),
  );

/**
 * @param {{group: string, topic: string}} values
 * @param {string[]} popped The topics that are in POP mode.
 */
function modeButton(values, popped) {
  const mode = popped.includes(values.topic) ? "POP" : "PULL";
  const isRetries = values.topic.startsWith("%RETRY%");
  return !isRetries && actionButton(mode.toLowerCase(), "group/mode", { ...values, mode });
}

/**
 * @param {string} group
 * @param {{topic: string, overdue: number, is_refused: boolean}} row
 */
const overdueWithRelease = (group, row) =>
  toolbar(
    overdueBytes(row),
    row.overdue > 0 && actionButton("Release", "group/release", { group, topic: row.topic }),
  );

/** @type {import("./elements.js").Column<any>[]} */
const QUEUE_COLUMNS = [
  { title: "Queue", cell: queueLink },
  numbers("Lag", "lag"),
  numbers("Offset", "offset"),
  { title: "Member", cell: (row) => row.member },
  { title: "Head message", cell: headOf },
  { title: "Why it waits", cell: (row) => row.stopped_because ?? row.head?.why ?? null },
];

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function group(parameters) {
  const name = parameters.get("group") ?? "";
  const [content, across] = [h("div", {}), h("div", {})];
  async function showOwnPart() {
    const { summary, topics, members, queues, ...settings } = await get("group", { group: name });
    const filters = new Map(Object.entries(settings.filters));
    /** @type {import("./elements.js").Column<any>[]} */
    const topicColumns = [
      { title: "Topic", cell: (row) => topicLink(row.topic) },
      { title: "Filter", cell: (row) => h("code", {}, filters.get(row.topic) ?? "") },
      {
        title: "Java push mode",
        cell: ({ topic }) => modeButton({ group: name, topic }, settings.popped),
      },
      ...PROGRESS,
      { ...OVERDUE, cell: (row) => overdueWithRelease(name, row) },
      { title: "Move offsets", cell: (row) => resetButtons({ group: name, topic: row.topic }) },
    ];
    const present = {
      group: name,
      retries: settings.max_retries,
      retry_policy: settings.retry_policy,
      enabled: settings.is_enabled,
      ordered: settings.is_ordered,
    };
    const actions = toolbar(
      actionButton("Change", "group/update", present),
      actionButton("Delete", "group/delete", { group: name }),
    );
    show(
      content,
      heading(name, !settings.is_enabled && badge("consuming is disabled", "warning"), actions),
      tiles([
        ["Lag", count(summary.lag), `${count(summary.in_flight)} in flight`],
        ["Overdue", overdueBytes(summary), "held past retention"],
        ["Messages out", rate(summary.out_per_second), "a second"],
        ["Members", count(summary.members)],
        ["Dead letters", deadLetterCount(summary), `after ${settings.max_retries} retries`],
      ]),
      card(
        "Topics",
        table(topicColumns, topics, "The group has read no topic."),
        topics.length < summary.topics && note(`These are the ${topics.length} furthest behind.`),
      ),
      queues.length > 0 &&
        card(
          "Queues",
          table(QUEUE_COLUMNS, queues, ""),
          queues.length < settings.queue_count &&
            note(`These are the ${queues.length} furthest behind.`),
        ),
      card(
        "Members",
        table(MEMBER_COLUMNS, members, "No member is connected."),
        members.length < summary.members && note(`These are the first ${members.length}.`),
      ),
    );
  }
  async function refresh() {
    // The group may exist on other brokers only.
    const shown = lagAcrossBrokers(name).then((lag) => show(across, lag));
    await Promise.all([showOwnPart(), shown]);
  }
  return { title: name, nodes: [content, across], refresh, every: 2000 };
}
