// The broker as a whole: its figures, and charts of its last minutes.

import { address, get } from "./api.js";
import { Chart, linear, logarithmic } from "./chart.js";
import { card, choices, facts, h, heading, note, show, tiles } from "./elements.js";
import { bytes, compact, count, micros, rate, span } from "./format.js";
import { replicaSet } from "./set.js";

/**
 * @typedef {object} Sample
 * @property {number} time
 * @property {number} in_per_second
 * @property {number} out_per_second
 * @property {Record<string, number[] | undefined>} micros
 */

const [MEDIAN, P99, MAXIMUM] = [0, 1, 2];
const MINUTES = [1, 5, 10];
const SAMPLES_KEPT = 600;

/**
 * @param {string} name
 * @param {number} rank
 */
const timeOf = (name, rank) => (/** @type {Sample} */ sample) => sample.micros[name]?.[rank];

/**
 * @param {boolean} isMember
 * @returns {Chart<Sample>[]}
 */
function makeCharts(isMember) {
  /** @typedef {import("./chart.js").Line<Sample>[]} Lines */
  /** @type {Lines} */
  const traffic = [
    ["in", (sample) => sample.in_per_second],
    ["out", (sample) => sample.out_per_second],
  ];
  /** @type {Lines} */
  const sends = [
    ["median", timeOf("send", MEDIAN)],
    ["p99", timeOf("send", P99)],
    ["max", timeOf("send", MAXIMUM)],
  ];
  const names = ["wait", "write", "sync", "reply", ...(isMember ? ["replicate"] : [])];
  /** @type {Lines} */
  const stages = names.map((stage) => [stage, timeOf(stage, P99)]);
  /** @type {Lines} */
  const stalls = [
    ["median", timeOf("stall", MEDIAN)],
    ["max", timeOf("stall", MAXIMUM)],
  ];
  /** @type {(title: string, hint: string, lines: Lines) => Chart<Sample>} */
  const times = (title, hint, lines) => new Chart(title, hint, lines, micros, logarithmic);
  return [
    new Chart("Traffic", "messages a second", traffic, compact, linear),
    times("Send latency", "from reading a request to its reply", sends),
    times("Stages of a send", "p99; a tall sync points at the disk", stages),
    times("Executor stalls", "a tall one points at the CPU", stalls),
  ];
}

/**
 * @param {any} broker
 * @param {Sample | undefined} last
 */
function figures(broker, last) {
  const { log_bytes, disk_free_bytes } = broker.usage;
  const link = (/** @type {string} */ page) => h("a", { href: address(page) }, count(broker[page]));
  return tiles([
    ["Messages in", rate(last?.in_per_second), "a second"],
    ["Messages out", rate(last?.out_per_second), "a second"],
    ["Send latency", micros(last?.micros.send?.[P99]), "p99"],
    ["Topics", link("topics")],
    ["Groups", link("groups")],
    ["Timers", count(broker.timers), `${count(broker.open_transactions)} open transactions`],
    ["Log", bytes(log_bytes), `${bytes(disk_free_bytes)} free`],
  ]);
}

/** @param {any} broker */
function firstSteps({ endpoints, name_servers }) {
  const given = endpoints.host ?? location.hostname;
  const host = given.includes(":") && !given.startsWith("[") ? `[${given}]` : given;
  const at = (/** @type {number} */ port) => `${host}:${port || "PORT"}`;
  const servers = name_servers.length > 0 ? name_servers : [at(endpoints.namesrv_port)];
  const server = `--server ${servers.join(",")}`;
  const commands = `ringmq send greetings hello ${server}\nringmq consume greetings ${server}`;
  return card(
    "This broker has no topics yet",
    facts([
      ["Name server, for Remoting clients", h("code", {}, servers.join(";"))],
      ["Endpoint, for gRPC clients", h("code", {}, at(endpoints.grpc_port))],
    ]),
    note("Send a first message, and read it back:"),
    h("pre", { class: "body" }, commands),
  );
}

/** @param {any} broker */
function describe(broker) {
  const parts = [
    broker.cluster,
    `ringmq ${broker.version}`,
    broker.cores === 1 ? "1 core" : `${broker.cores} cores`,
    `${bytes(broker.usage.resident_bytes)} of memory`,
    `up ${span(broker.uptime_seconds)}`,
  ];
  return h("span", { class: "about" }, parts.join(" · "));
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./api.js").View}
 */
export function overview(parameters) {
  const minutes = MINUTES.find((it) => `${it}` === parameters.get("minutes")) ?? MINUTES[0];
  const ranges = () =>
    choices(MINUTES.map((it) => [`${it} min`, address("", { minutes: it }), it === minutes]));
  const [top, grid] = [h("div", {}), h("div", { class: "charts" })];
  /** @type {Chart<Sample>[]} */
  let charts = [];
  /** @type {Sample[]} */
  let samples = [];
  async function refresh() {
    // A clock that has been set back leaves samples in the future.
    const broker = await get("overview", { after: samples.at(-1)?.time });
    samples = [...samples, ...broker.samples].filter((it) => it.time <= broker.now + 2000);
    samples = samples.slice(-SAMPLES_KEPT);
    // A follower has no traffic of its own, and none of the leader's figures.
    const isServing = "topics" in broker;
    if (charts.length === 0) {
      charts = makeCharts(broker.set !== null);
      grid.append(...charts.map((chart) => chart.node));
    }
    const isFull = isServing && broker.is_disk_full;
    const isEmpty = broker.topics === 0;
    grid.hidden = !isServing || isEmpty;
    show(
      top,
      heading(broker.broker, describe(broker), !grid.hidden && ranges()),
      isFull && h("p", { class: "banner" }, "The disk is full, so sends are refused."),
      isEmpty && firstSteps(broker),
      !grid.hidden && figures(broker, samples.at(-1)),
      ...(broker.set ? replicaSet(broker.set) : []),
    );
    const end = samples.at(-1)?.time ?? broker.now;
    for (const chart of charts) chart.update(samples, end - minutes * 60_000, end);
  }
  return { title: "Overview", nodes: [top, grid], refresh, every: 1000 };
}
