// The buttons that change something, and the fields of each one's dialog.

import { openDialog } from "./dialog.js";
import { h } from "./elements.js";

/** @typedef {import("./dialog.js").Action} Action */
/** @typedef {import("./dialog.js").Values} Values */
/** @typedef {[label: string, input: import("./elements.js").Input][]} Fields */

/** By the two bits of a topic's `perm` that allow reading and writing. */
export const PERMISSIONS = ["none", "write", "read", "read-write"];

/**
 * @param {string} name
 * @param {Values} [attributes]
 */
const required = (name, attributes) => h("input", { name, required: "", ...attributes });

/**
 * @param {string} name
 * @param {string} value
 */
const number = (name, value) => required(name, { type: "number", min: "0", value });

/**
 * @param {string} name
 * @param {string} placeholder
 * @param {Values} [values]
 */
const optional = (name, placeholder, values = {}) =>
  h("input", { name, placeholder, value: values[name] ?? "" });

/**
 * @param {string} name
 * @param {string} value
 */
function checkbox(name, value) {
  const box = h("input", { name, type: "checkbox" });
  box.checked = value === "true";
  return box;
}

/**
 * @param {string} name
 * @param {[value: string, text: string][]} options The first is chosen if `values` has none of them.
 * @param {Values} values
 */
function choice(name, options, values) {
  const all = options.map(
    ([value, text]) => new Option(text, value, false, value === values[name]),
  );
  return h("select", { name }, ...all);
}

/**
 * @param {Values} values
 * @returns {Fields}
 */
function topicFields(values) {
  /** @type {(all: string[]) => [string, string][]} */
  const words = (all) => all.map((word) => [word, word.toLowerCase()]);
  const types = words(["NORMAL", "FIFO", "DELAY", "TRANSACTION"]);
  /** @type {[string, string][]} */
  const kept = [
    ["", "every message"],
    ["COMPACTION", "the newest message of each key"],
  ];
  return [
    ["Queues on each broker", number("queues", values.queues ?? "8")],
    ["Permission", choice("perm", words([...PERMISSIONS].reverse()), values)],
    ["Type of messages", choice("message.type", [["", "any"], ...types], values)],
    ["Retention time", optional("retention.time", "the broker's, or such as 30d", values)],
    ["Retention size", optional("retention.size", "no limit, or such as 10GiB", values)],
    ["Keep", choice("cleanup.policy", kept, values)],
    ["Drop repeated sends within", optional("dedup.window", "never, or such as 60s", values)],
  ];
}

/**
 * @param {Values} values
 * @returns {Fields}
 */
const groupFields = (values) => [
  ["Retries", number("retries", values.retries ?? "16")],
  ["Waits between tries", optional("retry_policy", "default, 10s,1m,10m or 5s..2h", values)],
  ["May consume", checkbox("enabled", values.enabled ?? "true")],
  ["gRPC consumers get messages in order", checkbox("ordered", values.ordered)],
];

/** @returns {Fields} */
const messageFields = () => [
  ["Body", h("textarea", { name: "body", required: "", rows: 5 })],
  ["Tag", optional("tag", "")],
  ["Keys", optional("keys", "separated by spaces")],
  ["Properties", h("textarea", { name: "properties", placeholder: "NAME=VALUE on each line" })],
  ["Deliver after", optional("delay", "now, or such as 90s")],
  ["Queue", optional("queue", "any")],
];

/** @type {(title: string, verb: string) => Action} */
const asking = (title, verb) => ({ title, verb, asksFirst: true });

/** By path. */
const ACTIONS = /** @satisfies {Record<string, Action>} */ ({
  "topic/create": {
    title: "New topic",
    verb: "Create",
    fields: (values) => [["Name", required("topic")], ...topicFields(values)],
  },
  "topic/update": {
    ...asking("Change the topic", "Save"),
    fields: topicFields,
    subject: ["topic"],
  },
  "topic/delete": { ...asking("Delete the topic", "Delete"), leadsTo: "#/topics" },
  "message/send": { title: "Send a message", verb: "Send", fields: messageFields },
  "group/create": {
    title: "New group",
    verb: "Create",
    fields: (values) => [["Name", required("group")], ...groupFields(values)],
  },
  "group/update": {
    title: "Change the group",
    verb: "Save",
    fields: groupFields,
    subject: ["group"],
  },
  "group/delete": { ...asking("Delete the group", "Delete"), leadsTo: "#/groups" },
  "group/reset": {
    ...asking("Move the group's offsets", "Move"),
    fields: ({ to }) =>
      to
        ? []
        : [["To the first message from", required("time", { type: "datetime-local", step: "1" })]],
    toParameters: ({ time, ...rest }) =>
      time ? { ...rest, to: `${new Date(time).getTime()}` } : rest,
  },
  "group/mode": {
    title: "How Java push consumers take the topic",
    verb: "Save",
    fields(values) {
      /** @type {[string, string][]} */
      const modes = [
        ["PULL", "pull: each member has queues of its own"],
        ["POP", "pop: any member gets any message"],
      ];
      return [["Mode", choice("mode", modes, values)]];
    },
  },
  "group/release": asking("Release the group's hold", "Release"),
  "dead-letters/replay": asking("Replay dead letters", "Replay"),
  "dead-letters/discard": asking("Discard dead letters", "Discard"),
  "timer/cancel": asking("Cancel the timer", "Cancel the timer"),
  "transaction/commit": asking("Commit the transaction", "Commit"),
  "transaction/rollback": asking("Roll the transaction back", "Roll back"),
});

/**
 * A refresh may reuse the button for another row, so it carries its action as data.
 * @param {string} text
 * @param {keyof typeof ACTIONS} path
 * @param {Record<string, string | number | boolean>} values
 */
export function actionButton(text, path, values = {}) {
  const query = new URLSearchParams(Object.entries(values).map(([name, it]) => [name, `${it}`]));
  return h("button", { class: "button", "data-action": path, "data-values": `${query}` }, text);
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement && target.dataset.action)) return;
  const path = /** @type {keyof typeof ACTIONS} */ (target.dataset.action);
  openDialog(path, ACTIONS[path], Object.fromEntries(new URLSearchParams(target.dataset.values)));
});
