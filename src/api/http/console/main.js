// Shows the page that the address names, and refreshes it regularly.

import { Refusal } from "./api.js";
import { cluster } from "./cluster.js";
import { consoleLink, show } from "./elements.js";
import { deadLetters, group, groups } from "./groups.js";
import { messages, queue } from "./messages.js";
import { overview } from "./overview.js";
import { topic, topics } from "./topics.js";

/** @type {Map<string, [view: (it: URLSearchParams) => import("./api.js").View, section: string]>} */
const PAGES = new Map([
  ["cluster", [cluster, "cluster"]],
  ["topics", [topics, "topics"]],
  ["topic", [topic, "topics"]],
  ["queue", [queue, "topics"]],
  ["groups", [groups, "groups"]],
  ["group", [group, "groups"]],
  ["messages", [messages, "messages"]],
  ["dead-letters", [deadLetters, "dead-letters"]],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const problem = /** @type {HTMLElement} */ (document.querySelector("#problem"));
/** @type {import("./api.js").View | null} */
let current = null;

/** @param {unknown} error `null` if there is none. */
function report(error) {
  const isElsewhere = error instanceof Refusal && error.leader !== null;
  show(problem, ...(error === null ? [] : explain(error)));
  problem.hidden = error === null;
  problem.className = isElsewhere ? "notice" : "banner";
  // What the page still shows is empty, or from when this member led.
  main.hidden = isElsewhere;
}

/** @param {unknown} error */
function explain(error) {
  if (!(error instanceof Refusal)) {
    return [`The broker does not answer, so what is shown may be old (${error}).`];
  }
  const [leader, host, port] = error.leader?.match(/^\[?(.*?)\]?:(\d+)$/) ?? [];
  if (!leader) return [`The broker says: ${error.message}.`];
  const link = consoleLink(leader, host, port, location.hash);
  return ["This member does not lead its replica set. The leader has this page: ", link];
}

/** @param {import("./api.js").View} view */
async function keepRefreshing(view) {
  do {
    const error = await view.refresh().then(
      () => null,
      (cause) => cause,
    );
    if (current === view) report(error);
    if (!view.every) return;
    do await new Promise((wake) => setTimeout(wake, view.every));
    while (document.hidden && current === view);
  } while (current === view);
}

function open() {
  const [, name = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const [makeView, usual] = PAGES.get(name) ?? [overview, ""];
  const parameters = new URLSearchParams(query);
  const isDead = name === "queue" && parameters.get("topic")?.startsWith("%DLQ%");
  const section = isDead ? "dead-letters" : usual;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", `${link.getAttribute("href") === `#/${section}`}`);
  }
  current = makeView(parameters);
  document.title = `${current.title} · ringmq`;
  report(null);
  main.replaceChildren(...current.nodes);
  keepRefreshing(current);
}

addEventListener("hashchange", open);
open();
