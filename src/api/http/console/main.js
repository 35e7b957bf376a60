// Shows the page that the address names, and refreshes it regularly.

import { Refusal } from "./api.js";
import { cluster } from "./cluster.js";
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

/** @param {string} text */
function report(text) {
  problem.textContent = text;
  problem.hidden = text === "";
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof Refusal) return `The broker says: ${error.message}.`;
  return `The broker does not answer, so what is shown may be old (${error}).`;
}

/** @param {import("./api.js").View} view */
async function keepRefreshing(view) {
  do {
    const errorText = await view.refresh().then(() => "", explain);
    if (current === view) report(errorText);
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
  report("");
  main.replaceChildren(...current.nodes);
  keepRefreshing(current);
}

addEventListener("hashchange", open);
open();
