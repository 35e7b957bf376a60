// The banner at the top of the window, which says why the page may be out of date.

import { causeOf, NoAnswer, Refusal } from "./api.js";
import { consoleLink, show } from "./elements.js";
import { clock, zone } from "./format.js";

/** @typedef {Refusal | NoAnswer | null} Failure */

const banner = /** @type {HTMLElement} */ (document.querySelector("#problem"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
/** @type {{broker: Failure, page: Failure}} */
const failures = { broker: null, page: null };
/** @type {number | null} */
let answeredAt = null;

/** @param {Refusal | NoAnswer} failure */
function explain(failure) {
  if (failure instanceof NoAnswer) {
    if (answeredAt === null) return [causeOf(failure)];
    const when = `${clock(answeredAt)} ${zone(answeredAt)}`;
    return [`${causeOf(failure)} It last did at ${when}, so what is shown may be old.`];
  }
  const [leader, host, port] = failure.leader?.match(/^\[?(.*?)\]?:(\d+)$/) ?? [];
  if (!leader) return [causeOf(failure)];
  const link = consoleLink(leader, host, port, location.hash);
  return ["This member does not lead its replica set. The leader has this page: ", link];
}

/**
 * @param {keyof typeof failures} source The check of the broker, or the page's own requests.
 * @param {Failure} failure
 */
export function report(source, failure) {
  failures[source] = failure;
  if (source === "broker" && failure === null) answeredAt = Date.now();
  const shown = failures.broker ?? failures.page;
  const isElsewhere = shown instanceof Refusal && shown.leader !== null;
  show(banner, ...(shown === null ? [] : explain(shown)));
  banner.hidden = shown === null;
  banner.className = isElsewhere ? "notice" : "banner";
  // What the page still shows is empty, or from when this member led.
  main.hidden = isElsewhere;
  main.classList.toggle("stale", shown !== null);
}
