// The brokers that share this one's name servers, and a group's lag on each.

import { get } from "./api.js";
import { badge, card, consoleLink, h, heading, note, show, table, tiles } from "./elements.js";
import { count, rate } from "./format.js";
import { replicaSet } from "./set.js";

/** @param {{name: string, console: {host: string, port: number} | null}} broker */
function brokerLink({ name, console }) {
  return console ? consoleLink(name, console.host, console.port) : name;
}

/** @param {any} broker */
function state({ figures, problem }) {
  if (!figures) return h("span", {}, badge("no answer", "bad"), ` ${problem}`);
  return figures.is_draining ? badge("draining", "warning") : badge("up", "good");
}

/** @param {number | null | undefined} share */
const percent = (share) => (typeof share === "number" ? `${count(share * 100)}%` : count(null));

/** @type {import("./elements.js").Column<any>[]} */
const BROKER_COLUMNS = [
  { title: "Broker", cell: brokerLink },
  { title: "Address", cell: (row) => row.address },
  { title: "State", cell: state },
  { title: "Version", cell: (row) => row.figures?.version ?? "" },
  { title: "In/s", cell: (row) => rate(row.figures?.in_per_second), isNumber: true },
  { title: "Out/s", cell: (row) => rate(row.figures?.out_per_second), isNumber: true },
  { title: "Disk used", cell: (row) => percent(row.figures?.disk_share), isNumber: true },
];

/** @param {any} server */
function registration({ is_registered, problem }) {
  if (is_registered) return badge("registered", "good");
  return h("span", {}, badge("not registered", "bad"), ` ${problem ?? ""}`);
}

/** @param {any} cluster */
function details({ broker, brokers, name_servers }) {
  const sum = (/** @type {string} */ figure) =>
    brokers.reduce((/** @type {number} */ all, /** @type {any} */ it) => {
      return all + (it.figures?.[figure] ?? 0);
    }, 0);
  /** @type {import("./elements.js").Column<any>[]} */
  const serverColumns = [
    { title: "Address", cell: (row) => row.address },
    { title: `Broker ${broker}`, cell: registration },
  ];
  return [
    tiles([
      ["Brokers", count(brokers.length)],
      ["Messages in", rate(sum("in_per_second")), "a second"],
      ["Messages out", rate(sum("out_per_second")), "a second"],
    ]),
    card("Brokers", table(BROKER_COLUMNS, brokers, "No name server has listed any.")),
    card("Name servers", table(serverColumns, name_servers, `${broker} is the name server.`)),
  ];
}

/** @returns {import("./api.js").View} */
export function cluster() {
  const content = h("div", {});
  async function refresh() {
    const all = await get("cluster", {});
    const hint = "With --peers it has replicas, and with --namesrv it joins a cluster.";
    const parts = [
      ...(all.name_servers.length + all.brokers.length > 0 ? details(all) : []),
      ...(all.set ? replicaSet(all.set) : []),
    ];
    const alone = card(null, note(`${all.broker} runs alone. ${hint}`));
    show(content, heading(all.cluster), ...(parts.length ? parts : [alone]));
  }
  return { title: "Cluster", nodes: [content], refresh, every: 2000 };
}

/**
 * Returns a card with the group's lag on each broker, or false if this broker runs alone.
 * @param {string} group
 */
export async function lagAcrossBrokers(group) {
  /** @type {{broker: string, lag: number | null, problem: string | null}[]} */
  const rows = await get("cluster/group", { group });
  const total = count(rows.reduce((all, row) => all + (row.lag ?? 0), 0));
  const title = `Lag in the cluster: ${rows.some((row) => row.problem) ? "at least " : ""}${total}`;
  /** @type {import("./elements.js").Column<typeof rows[0]>[]} */
  const columns = [
    { title: "Broker", cell: (row) => row.broker },
    { title: "", cell: (row) => row.problem },
    { title: "Lag", cell: (row) => count(row.lag), isNumber: true },
  ];
  const scope = note("The other figures on this page are this broker's alone.");
  return rows.length > 0 && card(title, table(columns, rows, ""), scope);
}
