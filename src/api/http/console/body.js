// A message's body: its start as text or in hexadecimal, its size, and a download of all of it.

import { causeOf, failureOf, get, getBytes } from "./api.js";
import { h } from "./elements.js";
import { bytes, count } from "./format.js";

/** @typedef {{size: number, start: number[]}} BodyStart */

const BYTES_PER_LINE = 16;
const CONTROL_CHARACTER = /[^\P{Cc}\t\n\r]/u;

/** @param {any} message */
export const isText = ({ body }) => body !== null && !CONTROL_CHARACTER.test(body);

/**
 * @param {number} value
 * @param {number} digits
 */
const hex = (value, digits) => value.toString(16).padStart(digits, "0");

/** @param {number[]} all */
function hexDump(all) {
  const lines = [];
  for (let at = 0; at < all.length; at += BYTES_PER_LINE) {
    const some = all.slice(at, at + BYTES_PER_LINE);
    const digits = some.map((byte) => hex(byte, 2)).join(" ");
    const text = some.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    lines.push(`${hex(at, 4)}  ${digits.padEnd(3 * BYTES_PER_LINE)} ${text.join("")}`);
  }
  return lines.join("\n");
}

/** @param {string} offsetId */
async function download(offsetId) {
  const href = URL.createObjectURL(new Blob([await getBytes("body", { id: offsetId })]));
  h("a", { href, download: `${offsetId}.bin` }).click();
  // The browser has begun to read it by then.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Shows the bodies of the messages inside one element. */
export class Bodies {
  /** @type {Map<string, BodyStart>} */
  #starts = new Map();

  /** @param {HTMLElement} container */
  constructor(container) {
    container.addEventListener("click", async ({ target }) => {
      const offsetId = target instanceof HTMLElement && target.dataset.download;
      const failure = offsetId && (await failureOf(download(offsetId)));
      if (failure) alert(causeOf(failure));
    });
  }

  /**
   * Asks for what the messages do not tell of their bodies. A body never changes, so it asks once.
   * @param {any[]} messages
   */
  async load(messages) {
    const needed = new Map();
    for (const message of messages.filter((it) => it.is_body_cut || !isText(it))) {
      const id = message.offset_id;
      needed.set(id, this.#starts.get(id) ?? (await get("body-start", { id })));
    }
    this.#starts = needed;
  }

  /** @param {any} message One of those that were loaded. */
  of(message) {
    const known = this.#starts.get(message.offset_id);
    const dumped = isText(message) ? undefined : known?.start;
    const shown = dumped?.length ?? new TextEncoder().encode(message.body).length;
    const size = known?.size ?? shown;
    const parts = [
      size < 1000 ? `Body: ${bytes(size)}` : `Body: ${bytes(size)} (${count(size)} bytes)`,
      dumped && "not text",
      size !== message.body_bytes && `${bytes(message.body_bytes)} compressed`,
      shown < size && `the first ${bytes(shown)} are shown`,
    ];
    const save = h("button", { class: "button", "data-download": message.offset_id }, "Download");
    return [
      h("div", { class: "pager" }, h("span", {}, parts.filter(Boolean).join(", ")), save),
      h("pre", { class: dumped ? "body hex" : "body" }, dumped ? hexDump(dumped) : message.body),
    ];
  }
}
