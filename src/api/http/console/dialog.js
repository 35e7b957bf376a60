// The dialog in which an action is filled in and confirmed.

import { causeOf, failureOf, post } from "./api.js";
import { field, h, show, toolbar } from "./elements.js";

/** @typedef {Record<string, string>} Values */
/** @typedef {import("./elements.js").Input} Input */

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} verb The text of the button that makes the change.
 * @property {(values: Values) => [label: string, input: Input][]} [fields] One named `body` is sent as
 *   the request's body.
 * @property {(values: Values) => Values} [toParameters]
 * @property {string[]} [subject] If set, only these values and the fields that were changed are sent,
 *   so that what somebody else has changed meanwhile stays. A field that was emptied is `default`.
 * @property {boolean} [asksFirst] It destroys or repeats messages, so the broker says what will change.
 * @property {string} [leadsTo] The page to show afterwards, since the present one has gone.
 */

/** @param {Input} it */
function typedIn(it) {
  if (it instanceof HTMLInputElement && it.type === "checkbox") return `${it.checked}`;
  return it.name === "body" ? it.value : it.value.trim();
}

/**
 * Returns a function that gives the values to send.
 * @param {Action} action
 * @param {Values} given
 * @param {Input[]} inputs
 * @returns {() => Values}
 */
function readerOf({ subject }, given, inputs) {
  const typed = () => inputs.map((it) => [it.name, typedIn(it)]);
  if (!subject) return () => ({ ...given, ...Object.fromEntries(typed()) });
  const first = Object.fromEntries(typed());
  return () => {
    const changed = typed().filter(([name, value]) => value !== first[name]);
    return Object.fromEntries([
      ...subject.map((name) => [name, given[name]]),
      ...changed.map(([name, value]) => [name, value || "default"]),
    ]);
  };
}

/**
 * @param {string} path
 * @param {Action} action
 * @param {Values} given
 */
export function openDialog(path, action, given) {
  const labelled = action.fields?.(given) ?? [];
  const fields = h("fieldset", {}, ...labelled.map(([label, it]) => field(label, it)));
  const read = readerOf(
    action,
    given,
    labelled.map(([, it]) => it),
  );
  const outcome = h("div", { role: "status" });
  const submit = h("button", {}, action.asksFirst ? "Preview" : action.verb);
  const close = h("button", { type: "button", class: "button" }, "Close");
  const form = h("form", {}, h("h2", {}, action.title), fields, outcome, toolbar(close, submit));
  const dialog = h("dialog", { "aria-label": action.title }, form);
  let isPreview = action.asksFirst ?? false;

  async function send() {
    const { body, ...values } = read();
    const parameters = {
      ...(action.toParameters?.(values) ?? values),
      preview: isPreview ? 1 : null,
    };
    // What is confirmed must be what was shown.
    fields.disabled = submit.disabled = true;
    const answer = post(path, parameters, body);
    const failure = await failureOf(answer);
    close.focus();
    if (failure) {
      show(outcome, h("p", { class: "alarming" }, causeOf(failure)));
      isPreview = action.asksFirst ?? false;
      show(submit, isPreview ? "Preview" : action.verb);
      submit.className = "";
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
  if (isPreview && labelled.length === 0) send();
}
