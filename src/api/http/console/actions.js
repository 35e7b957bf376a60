// The buttons that change something, and the dialog in which each is filled in and confirmed.

import { causeOf, failureOf, post } from "./api.js";
import { field, h, show } from "./elements.js";

/** @typedef {Record<string, string>} Values */

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} verb The text of the button that makes the change.
 * @property {(values: Values) => [label: string, input: HTMLInputElement][]} [fields]
 * @property {(values: Values) => Values} [toParameters]
 * @property {boolean} [asksFirst] It destroys or repeats messages, so the broker says what will change.
 * @property {string} [leadsTo] The page to show afterwards, since the present one has gone.
 */

/**
 * @param {string} name
 * @param {Values} [attributes]
 */
const input = (name, attributes) => h("input", { name, required: "", ...attributes });

/**
 * @param {string} name
 * @param {string} value
 */
const number = (name, value) => input(name, { type: "number", min: "0", value });

/**
 * @param {Values} values
 * @returns {[string, HTMLInputElement][]}
 */
function groupFields({ retries = "16", enabled = "true" }) {
  const box = h("input", { name: "enabled", type: "checkbox" });
  box.checked = enabled === "true";
  return [
    ["Retries", number("retries", retries)],
    ["May consume", box],
  ];
}

/** @type {(title: string, verb: string) => Action} */
const asking = (title, verb) => ({ title, verb, asksFirst: true });

/** By path. */
const ACTIONS = /** @satisfies {Record<string, Action>} */ ({
  "topic/create": {
    title: "New topic",
    verb: "Create",
    fields: () => [
      ["Name", input("topic")],
      ["Queues", number("queues", "8")],
    ],
  },
  "topic/update": {
    title: "Change the queues",
    verb: "Save",
    fields: ({ queues }) => [["Queues", number("queues", queues)]],
  },
  "topic/delete": { ...asking("Delete the topic", "Delete"), leadsTo: "#/topics" },
  "group/create": {
    title: "New group",
    verb: "Create",
    fields: (values) => [["Name", input("group")], ...groupFields(values)],
  },
  "group/update": { title: "Change the group", verb: "Save", fields: groupFields },
  "group/delete": { ...asking("Delete the group", "Delete"), leadsTo: "#/groups" },
  "group/reset": {
    ...asking("Move the group's offsets", "Move"),
    fields: ({ to }) =>
      to
        ? []
        : [["To the first message from", input("time", { type: "datetime-local", step: "1" })]],
    toParameters: ({ time, ...rest }) =>
      time ? { ...rest, to: `${new Date(time).getTime()}` } : rest,
  },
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

/** @param {(Node | false)[]} buttons */
export const toolbar = (...buttons) => h("span", { class: "toolbar" }, ...buttons);

/** @param {HTMLInputElement} it */
const typedIn = (it) => [it.name, it.type === "checkbox" ? `${it.checked}` : it.value.trim()];

/**
 * @param {keyof typeof ACTIONS} path
 * @param {Values} given
 */
function openDialog(path, given) {
  /** @type {Action} */
  const action = ACTIONS[path];
  const inputs = action.fields?.(given) ?? [];
  const fields = h("fieldset", {}, ...inputs.map(([label, it]) => field(label, it)));
  const outcome = h("div", { role: "status" });
  const submit = h("button", {}, action.asksFirst ? "Preview" : action.verb);
  const close = h("button", { type: "button", class: "button" }, "Close");
  const form = h("form", {}, h("h2", {}, action.title), fields, outcome, toolbar(close, submit));
  const dialog = h("dialog", { "aria-label": action.title }, form);
  let isPreview = action.asksFirst ?? false;

  async function send() {
    const values = { ...given, ...Object.fromEntries(inputs.map(([, it]) => typedIn(it))) };
    const parameters = {
      ...(action.toParameters?.(values) ?? values),
      preview: isPreview ? 1 : null,
    };
    // What is confirmed must be what was shown.
    fields.disabled = submit.disabled = true;
    const answer = post(path, parameters);
    const failure = await failureOf(answer);
    close.focus();
    if (failure) {
      show(outcome, h("p", { class: "alarming" }, causeOf(failure)));
      isPreview = action.asksFirst ?? false;
      show(submit, isPreview ? "Preview" : action.verb);
      fields.disabled = submit.disabled = false;
      return;
    }
    const { lines } = /** @type {{lines: string[]}} */ (await answer);
    show(outcome, ...lines.map((line) => h("p", {}, line)));
    if (isPreview) {
      isPreview = submit.disabled = false;
      submit.className = "dangerous";
      return show(submit, action.verb);
    }
    submit.remove();
    fields.remove();
    if (action.leadsTo) location.hash = action.leadsTo;
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send();
  });
  close.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  if (isPreview && inputs.length === 0) send();
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement && target.dataset.action)) return;
  const values = Object.fromEntries(new URLSearchParams(target.dataset.values));
  openDialog(/** @type {keyof typeof ACTIONS} */ (target.dataset.action), values);
});
