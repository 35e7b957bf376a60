// Shows the page that the address names, refreshes it regularly, and watches the broker.

import { address, failureOf, get, NoAnswer, Refusal } from "./api.js";
import { report } from "./banner.js";
import { cluster } from "./cluster.js";
import { h, show } from "./elements.js";
import { deadLetters, group, groups } from "./groups.js";
import { messages } from "./messages.js";
import { overview } from "./overview.js";
import { leavePlace } from "./place.js";
import { byTime, queue } from "./queue.js";
import { account, signInPage } from "./sign-in.js";
import { topic, topics } from "./topics.js";
import { usage } from "./usage.js";
import { timers, transactions } from "./waiting.js";

/** @typedef {import("./api.js").View} View */
/** @typedef {{must_sign_in: boolean, user: string | null, may_see_cluster: boolean}} Session */

/** @type {Map<string, [view: (it: URLSearchParams) => View, section: string]>} */
const PAGES = new Map([
  ["cluster", [cluster, "cluster"]],
  ["usage", [usage, "usage"]],
  ["topics", [topics, "topics"]],
  ["topic", [topic, "topics"]],
  ["queue", [queue, "topics"]],
  ["timers", [timers, "topics"]],
  ["transactions", [transactions, "topics"]],
  ["groups", [groups, "groups"]],
  ["group", [group, "groups"]],
  ["messages", [messages, "messages"]],
  ["by-time", [byTime, "messages"]],
  ["dead-letters", [deadLetters, "dead-letters"]],
]);

const SECTIONS_OF_THE_CLUSTER = { "": "Overview", cluster: "Cluster", usage: "Usage" };
const SECTIONS_OF_EVERY_USER = {
  topics: "Topics",
  groups: "Groups",
  messages: "Messages",
  "dead-letters": "Dead letters",
};

/** With these two, a broker that has frozen shows within 2.5 s. */
const [CHECK_EVERY_MILLIS, LATE_AFTER_MILLIS] = [1000, 1500];
/** A page whose requests are slow rests this many times as long as they take. */
const REST_FACTOR = 3;
/** Asking again would get the same answer. */
const FINAL_STATUSES = [400, 403];

const [main, nav, accountBox] = ["main", "nav", "#account"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
/** @type {View | null} */
let current = null;
/** @type {Session | null} */
let session = null;
let checksBegun = 0;

/**
 * It lasts for as long as the tab is hidden.
 * @param {number} millis
 */
async function pause(millis) {
  await new Promise((wake) => setTimeout(wake, millis));
  if (!document.hidden) return;
  await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
}

/**
 * @param {View} view
 * @param {() => void} onFirstContent
 */
async function keepRefreshing(view, onFirstContent) {
  let [hasContent, tookBefore] = [false, 0];
  while (current === view) {
    const began = performance.now();
    const failure = await failureOf(view.refresh());
    if (current !== view) return;
    const status = failure instanceof Refusal ? failure.status : 0;
    // The check of the session opens the sign-in page.
    report("page", status === 401 ? null : failure);
    if (!failure && !hasContent) onFirstContent();
    hasContent ||= !failure;
    if (!view.every || FINAL_STATUSES.includes(status)) return;
    // One slow answer is an outage, and not a costly page.
    const took = performance.now() - began;
    await pause(Math.max(view.every, failure ? 0 : REST_FACTOR * Math.min(took, tookBefore)));
    tookBefore = took;
  }
}

/**
 * @param {Session} session
 * @returns {[View, string | null]} The page, and its section.
 */
function pageFor({ must_sign_in, may_see_cluster }) {
  if (must_sign_in) return [signInPage(checkSession), null];
  const [, name = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const first = may_see_cluster ? undefined : PAGES.get("topics");
  const [makeView, usual] = PAGES.get(name) ?? first ?? [overview, ""];
  const parameters = new URLSearchParams(query);
  const isDead = name === "queue" && parameters.get("topic")?.startsWith("%DLQ%");
  return [makeView(parameters), isDead ? "dead-letters" : usual];
}

function open() {
  if (session === null) return;
  const [view, section] = pageFor(session);
  const sections = {
    ...(session.may_see_cluster && SECTIONS_OF_THE_CLUSTER),
    ...(!session.must_sign_in && SECTIONS_OF_EVERY_USER),
  };
  const links = Object.entries(sections).map(([page, title]) =>
    h("a", { href: address(page), "aria-current": `${page === section}` }, title),
  );
  const restorePlace = leavePlace(main);
  show(nav, ...links);
  current = view;
  document.title = `${view.title} · ringmq`;
  report("page", null);
  main.replaceChildren(...view.nodes);
  keepRefreshing(view, restorePlace);
}

/** @param {Session} latest */
function setSession(latest) {
  const keys = /** @type {(keyof Session)[]} */ (Object.keys(latest));
  if (keys.every((key) => latest[key] === session?.[key])) return;
  session = latest;
  // It was opened with another user's rights.
  document.querySelector("dialog")?.close();
  accountBox.replaceChildren(...(latest.user ? account(latest.user, leaveSession) : []));
  open();
}

function leaveSession() {
  checksBegun++;
  setSession({ may_see_cluster: false, must_sign_in: true, user: null });
}

async function checkSession() {
  // A check that began before a sign-in or a sign-out says nothing of the session now.
  const number = ++checksBegun;
  const late = setTimeout(() => report("broker", new NoAnswer()), LATE_AFTER_MILLIS);
  const check = get("session", {}).then((it) => number === checksBegun && setSession(it));
  report("broker", await failureOf(check).finally(() => clearTimeout(late)));
}

addEventListener("hashchange", open);
for (;;) {
  await checkSession();
  await pause(CHECK_EVERY_MILLIS);
}
