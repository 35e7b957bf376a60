// A long list that the broker filters, sorts and cuts into pages.

import { address, failureOf, get } from "./api.js";
import { button, card, h, heading, show, table } from "./elements.js";
import { count } from "./format.js";

/**
 * @typedef {object} Listing
 * @property {string} page Its path in the console.
 * @property {string} title
 * @property {string} source Its path in the API.
 * @property {import("./api.js").Parameters} [fixed]
 * @property {string} sort The column that sorts it at first.
 * @property {Record<string, import("./elements.js").Column<any>>} columns
 * @property {string} whenEmpty
 * @property {Node} [action] A button beside the filter.
 */

const TYPING_MILLIS = 150;

/**
 * @param {Listing} list
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function listing(list, parameters) {
  const asked = {
    q: parameters.get("q") ?? "",
    sort: parameters.get("sort") ?? list.sort,
    page: parameters.get("page"),
  };
  const label = "Filter by name";
  const filter = h("input", { type: "search", placeholder: label, "aria-label": label });
  filter.value = asked.q;
  const content = h("div", {});
  let typing = 0;
  filter.addEventListener("input", () => {
    Object.assign(asked, { q: filter.value, page: null });
    history.replaceState(history.state, "", address(list.page, asked));
    clearTimeout(typing);
    // The next regular refresh reports a failure.
    typing = setTimeout(() => failureOf(refresh()), TYPING_MILLIS);
  });

  const columns = () =>
    Object.entries(list.columns).map(([sort, column]) => {
      const href = address(list.page, { q: asked.q, sort });
      const link = { href, "aria-current": `${sort === asked.sort}`, "data-control": sort };
      return { ...column, title: h("a", link, column.title) };
    });

  /** @param {{total: number, start: number, per_page: number, rows: unknown[]}} answer */
  function pager({ total, start, per_page, rows }) {
    const [page, end] = [start / per_page, start + rows.length];
    return h(
      "div",
      { class: "pager" },
      h("span", {}, `${count(start + 1)}–${count(end)} of ${count(total)}`),
      button("Previous", start > 0 && address(list.page, { ...asked, page: page - 1 })),
      button("Next", end < total && address(list.page, { ...asked, page: page + 1 })),
    );
  }

  async function refresh() {
    const q = asked.q;
    const answer = await get(list.source, { ...asked, ...list.fixed });
    if (q !== asked.q) return;
    const rows = table(columns(), answer.rows, q ? "No name matches." : list.whenEmpty);
    show(content, card(null, rows, answer.total > answer.per_page && pager(answer)));
  }
  return {
    title: list.title,
    nodes: [heading(list.title, filter, list.action ?? null), content],
    refresh,
    every: 3000,
  };
}

/**
 * A column of numbers, in which a zero is faint.
 * @param {string} title
 * @param {string} field
 * @param {(value: number) => string} format
 * @returns {import("./elements.js").Column<any>}
 */
export function numbers(title, field, format = count) {
  const cell = (/** @type {any} */ row) =>
    h("span", { class: row[field] ? "" : "faint" }, format(row[field]));
  return { title, cell, isNumber: true };
}
