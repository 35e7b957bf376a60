// Builds the page from nodes. Text is never parsed as markup.

import { address } from "./api.js";

/** @typedef {Node | string | null | false} Child */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Input */

/**
 * @template Row
 * @typedef {object} Column
 * @property {Child} title
 * @property {(row: Row) => Child} cell
 * @property {boolean} [isNumber]
 */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * Changes only what differs, so that a refresh keeps the focus, a selection and a click under way.
 * An element may be reused for other content, so it must have no listener of its own.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = [...h("div", {}, ...children).childNodes];
  for (const extra of [...parent.childNodes].slice(wanted.length)) extra.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.nodeName === node.nodeName) update(old, node);
    else old.replaceWith(node);
  });
}

/**
 * Whether a `details` is open is the reader's choice, and stays.
 * @param {Element} old
 * @param {ChildNode} node Of the same kind.
 */
function update(old, node) {
  const wanted = /** @type {Element} */ (node);
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  show(old, ...wanted.childNodes);
}

/** @param {string} topic */
export const topicLink = (topic) => h("a", { href: address("topic", { topic }) }, topic);

/** @param {string} group */
export const groupLink = (group) => h("a", { href: address("group", { group }) }, group);

/**
 * Links to another broker's console. The host comes from another machine, so it is checked first.
 * @param {string} text
 * @param {string} host
 * @param {number | string} port
 * @param {string} [page] The part of the address from `#` on.
 */
export function consoleLink(text, host, port, page = "") {
  if (!/^[\w.:-]+$/.test(host)) return text;
  const bracketed = host.includes(":") ? `[${host}]` : host;
  return h("a", { href: `${location.protocol}//${bracketed}:${port}/${page}` }, text);
}

/** @param {string} text */
export const note = (text) => h("p", { class: "note" }, text);

/**
 * @param {Child} title
 * @param {Child[]} children
 */
export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), ...children);

/**
 * @param {string} title
 * @param {Child[]} beside
 */
export const heading = (title, ...beside) =>
  h("div", { class: "heading" }, h("h1", {}, title), ...beside);

/**
 * @param {string} text
 * @param {"good" | "busy" | "warning" | "bad" | "quiet"} tone
 */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {[label: string, value: Child, below?: string][]} figures */
export function tiles(figures) {
  const tile = (/** @type {typeof figures[0]} */ [label, value, below]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value, below ? h("small", {}, below) : null));
  return h("dl", { class: "tiles" }, ...figures.map(tile));
}

/** @param {[label: string, value: Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  const rows = given.flatMap(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, ...rows);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} whenEmpty
 */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return note(whenEmpty);
  const style = (/** @type {Column<Row>} */ column) => ({ class: column.isNumber ? "number" : "" });
  const head = h("tr", {}, ...columns.map((column) => h("th", style(column), column.title)));
  // A narrow window has no room for columns, so there each cell shows its own label.
  const labels = [...head.cells].map((cell) => cell.textContent ?? "");
  /** @type {(row: Row) => (column: Column<Row>, index: number) => Node} */
  const cellOf = (row) => (column, index) =>
    h("td", { ...style(column), "data-label": labels[index] }, column.cell(row));
  const body = rows.map((row) => h("tr", {}, ...columns.map(cellOf(row))));
  const whole = h("table", {}, h("thead", {}, head), h("tbody", {}, ...body));
  return h("div", { class: "scroll" }, whole);
}

/**
 * A link that looks like a button. Without an address it is disabled, but can keep the focus.
 * @param {string} text
 * @param {string | false} href
 */
export function button(text, href) {
  /** @type {Record<string, string | number>} */
  const state = href ? { href } : { tabindex: -1, "aria-disabled": "true" };
  return h("a", { class: "button", "data-control": text, ...state }, text);
}

/** @param {[text: string, href: string, isChosen: boolean][]} options */
export function choices(options) {
  const link = (/** @type {typeof options[0]} */ [text, href, isChosen]) =>
    h("a", { href, "aria-current": `${isChosen}`, "data-control": text }, text);
  return h("span", { class: "choices" }, ...options.map(link));
}

/** @param {Child[]} buttons */
export const toolbar = (...buttons) => h("span", { class: "toolbar" }, ...buttons);

/**
 * @param {string} label
 * @param {Input} input
 */
export const field = (label, input) => h("label", {}, h("small", {}, label), input);

/**
 * A form that leads to a page.
 * @param {Child[]} fields
 * @param {() => string} addressOf
 */
export function searchForm(fields, addressOf) {
  const submit = h("button", { "data-control": "Find" }, "Find");
  const form = h("form", { class: "search" }, ...fields, submit);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = addressOf();
  });
  return form;
}
