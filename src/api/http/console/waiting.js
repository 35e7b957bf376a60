// A topic's timers, and its transactions that have no outcome.

import { actionButton } from "./actions.js";
import { address, get } from "./api.js";
import {
  badge,
  button,
  card,
  field,
  h,
  heading,
  searchForm,
  show,
  table,
  toolbar,
} from "./elements.js";
import { time } from "./format.js";
import { messageLink } from "./queue.js";

/** @typedef {import("./elements.js").Column<any>} Column */

/**
 * @param {"timers" | "transactions"} page
 * @param {string} what
 * @param {URLSearchParams} parameters
 * @param {(topic: string) => Column[]} ownColumns
 * @returns {import("./api.js").View}
 */
function waiting(page, what, parameters, ownColumns) {
  const asked = Object.fromEntries(parameters);
  const first = { topic: asked.topic ?? "", key: asked.key };
  const key = h("input", { value: first.key ?? "", "data-control": "key" });
  const form = searchForm([field("Key", key)], () =>
    address(page, { ...first, key: key.value.trim() }),
  );
  /** @type {Column[]} */
  const columns = [
    { title: "Message", cell: messageLink },
    { title: "Stored", cell: (it) => h("time", {}, time(it.stored_at)) },
    { title: "Keys", cell: (it) => it.keys.join(" ") || null },
    ...ownColumns(first.topic),
  ];
  const content = h("div", {});
  async function refresh() {
    const { messages, next } = await get(page, asked);
    const pager = h(
      "div",
      { class: "pager" },
      h("span", {}),
      button("First", asked.position !== undefined && address(page, first)),
      button("Next", next !== null && address(page, { ...first, due: next[0], position: next[1] })),
    );
    show(content, card(null, table(columns, messages, "None is here."), pager));
  }
  const [title, back] = [`${what} of ${first.topic}`, address("topic", { topic: first.topic })];
  return {
    title,
    nodes: [heading(title, button("Topic", back)), form, content],
    refresh,
    every: 3000,
  };
}

/** @param {URLSearchParams} parameters */
export const timers = (parameters) =>
  waiting("timers", "Timers", parameters, (topic) => [
    { title: "Due", cell: (it) => h("time", {}, time(it.due_at)) },
    {
      title: "",
      cell: (it) => actionButton("Cancel", "timer/cancel", { topic, id: it.offset_id }),
    },
  ]);

/** @param {URLSearchParams} parameters */
export const transactions = (parameters) =>
  waiting("transactions", "Transactions", parameters, (topic) => [
    { title: "Producer group", cell: (it) => it.producer_group },
    {
      title: "State",
      cell: (it) => (it.is_set_aside ? badge("set aside", "bad") : badge("open", "warning")),
    },
    {
      title: "",
      cell: ({ offset_id: id }) =>
        toolbar(
          actionButton("Commit", "transaction/commit", { topic, id }),
          actionButton("Roll back", "transaction/rollback", { topic, id }),
        ),
    },
  ]);
