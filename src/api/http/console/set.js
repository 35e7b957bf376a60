// The members of this broker's replica set.

import { badge, card, consoleLink, h, table, tiles } from "./elements.js";
import { bytes, count } from "./format.js";

/** @type {Record<string, string>} */
const PHASES = {
  founding: "founding",
  joining: "joining",
  copying: "copying",
  mending: "mending",
  catching_up: "catching up",
};

/** @param {any} member */
const votes = ({ role }) => role === "leader" || role === "follower";

/** @param {any} member */
function state({ is_reachable, is_stopping, is_in_step, phase, lag_bytes }) {
  if (!is_reachable) return badge("unreachable", "bad");
  if (is_stopping) return badge("stopping", "warning");
  if (PHASES[phase]) return badge(PHASES[phase], "busy");
  if (is_in_step) return badge("in step", "good");
  return badge(lag_bytes === null ? "waiting" : "behind", "warning");
}

/** @param {any} member */
function memberLink({ address, profile }) {
  return profile ? consoleLink(address, profile.host, profile.http_port) : address;
}

/** @param {any} member */
function room({ disk }) {
  return disk?.is_full ? badge("full", "bad") : bytes(disk?.available ?? null);
}

/**
 * Says which member leads, unless it is this one.
 * @param {any} set
 */
function leaderNotice({ address, leader, members }) {
  if (leader === address) return null;
  const member = members.find((/** @type {any} */ it) => it.address === leader);
  if (!member) return h("p", { class: "banner" }, "This member knows of no leader.");
  const rest = " leads. Its console has the traffic, topics, groups and messages.";
  return h("p", { class: "notice" }, memberLink(member), rest);
}

/**
 * @param {any} set As `/api/set` gives it.
 * @returns {import("./elements.js").Child[]}
 */
export function replicaSet(set) {
  const voters = set.members.filter(votes);
  const inStep = voters.filter((/** @type {any} */ it) => it.is_in_step);
  const own = set.members.find((/** @type {any} */ it) => it.address === set.address);
  /** @type {import("./elements.js").Column<any>[]} */
  const columns = [
    {
      title: "Member",
      cell: (row) => (row === own ? `${row.address} (this one)` : memberLink(row)),
    },
    { title: "Role", cell: (row) => row.role },
    { title: "State", cell: state },
    { title: "Version", cell: (row) => row.profile?.version ?? "" },
    { title: "Lag", cell: (row) => bytes(row.lag_bytes), isNumber: true },
    { title: "Disk free", cell: room, isNumber: true },
    { title: "Clock ahead, ms", cell: (row) => count(row.clock_skew_millis), isNumber: true },
  ];
  return [
    leaderNotice(set),
    ...set.problems.map((/** @type {string} */ text) => h("p", { class: "banner" }, text)),
    tiles([
      ["This member", own?.role ?? "not admitted", PHASES[set.phase]],
      ["Voters in step", `${inStep.length} of ${voters.length}`],
      ["Term", count(set.term)],
      ["Elections", count(set.elections), "since this member started"],
    ]),
    card("Replica set", table(columns, set.members, "No member is known yet.")),
  ];
}
