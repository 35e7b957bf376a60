// A line chart over time. Its legend shows the values under the pointer, or else the newest.

import { card, fill, h, show } from "./elements.js";
import { clock, zone } from "./format.js";

/**
 * @template Sample
 * @typedef {[name: string, value: (sample: Sample) => number | undefined]} Line
 */

const HEIGHT = 190;
const [LEFT, RIGHT, TOP, BOTTOM] = [56, 8, 10, 22];
const GRID_LINES = 4;
/** Samples come each second. Between two that are further apart, the broker did not run. */
const GAP_MILLIS = 3000;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {import("./elements.js").Child[]} children
 */
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Gives the grid's levels, and each value's height from 0 to 1.
 * @typedef {(highest: number) => {levels: number[], height: (value: number) => number}} Scale
 */

/** @type {Scale} */
export function linear(highest) {
  const least = Math.max(highest / GRID_LINES, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 3, 5].find((factor) => factor * power >= least) ?? 10);
  const steps = Math.max(Math.ceil(highest / step), 1);
  const levels = Array.from({ length: steps + 1 }, (_, line) => line * step);
  return { levels, height: (value) => value / (steps * step) };
}

/**
 * A logarithmic scale from 10 up, on which one spike leaves the usual values readable.
 * @type {Scale}
 */
export function logarithmic(highest) {
  const decades = Math.max(Math.ceil(Math.log10(highest)) - 1, 2);
  const levels = Array.from({ length: decades + 1 }, (_, line) => 10 ** (line + 1));
  return { levels, height: (value) => Math.max(Math.log10(value) - 1, 0) / decades };
}

/** @template {{time: number}} Sample */
export class Chart {
  #plot = svg("svg", { height: HEIGHT, role: "img" });
  #legend = h("ul", { class: "legend" });
  #lines;
  #format;
  #scale;
  /** @type {Sample[]} */
  #samples = [];
  #start = 0;
  #end = 1;
  /** @type {number | null} */
  #pointer = null;

  /**
   * @param {string} title
   * @param {string} hint
   * @param {Line<Sample>[]} lines
   * @param {(value: number) => string} format
   * @param {Scale} scale
   */
  constructor(title, hint, lines, format, scale) {
    this.#lines = lines;
    this.#format = format;
    this.#scale = scale;
    this.#plot.setAttribute("aria-label", title);
    const caption = h("span", {}, title, h("small", {}, hint));
    this.node = card(caption, this.#plot, this.#legend);
    this.#plot.addEventListener("pointermove", (event) => {
      this.#pointer = event.clientX - this.#plot.getBoundingClientRect().left;
      this.#draw();
    });
    this.#plot.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.#draw();
    });
  }

  /**
   * @param {Sample[]} samples
   * @param {number} start
   * @param {number} end
   */
  update(samples, start, end) {
    this.#samples = samples.filter((sample) => sample.time >= start && sample.time <= end);
    [this.#start, this.#end] = [start, end];
    this.#draw();
  }

  /** @param {number} time */
  #x(time) {
    const width = this.#plot.clientWidth - LEFT - RIGHT;
    return LEFT + (width * (time - this.#start)) / (this.#end - this.#start);
  }

  #pointedAt() {
    const pointer = this.#pointer;
    if (pointer === null) return undefined;
    const distance = (/** @type {Sample} */ sample) => Math.abs(this.#x(sample.time) - pointer);
    return this.#samples.toSorted((one, other) => distance(one) - distance(other))[0];
  }

  /**
   * A second with no value leaves a gap, and a lone value is a dot.
   * @param {Line<Sample>[1]} value
   * @param {(value: number) => number} y
   */
  #path(value, y) {
    const steps = this.#samples.map((sample, index) => {
      const [now, before] = [value(sample), this.#samples[index - 1]];
      if (now === undefined) return "";
      const point = `${this.#x(sample.time).toFixed(1)} ${y(now).toFixed(1)}`;
      const isJoined = before && sample.time - before.time < GAP_MILLIS;
      return isJoined && value(before) !== undefined ? `L${point}` : `M${point}h0`;
    });
    return steps.join("");
  }

  /**
   * @param {number[]} levels
   * @param {(value: number) => number} y
   */
  #axes(levels, y) {
    const grid = levels.flatMap((level) => [
      svg("path", { class: "grid", d: `M${LEFT} ${y(level)}H${this.#x(this.#end)}` }),
      svg("text", { x: LEFT - 8, y: y(level) + 4 }, this.#format(level)),
    ]);
    const times = ["start", "middle", "end"].map((anchor, index) => {
      const time = this.#start + ((this.#end - this.#start) * index) / 2;
      return svg("text", { class: anchor, x: this.#x(time), y: HEIGHT - 4 }, clock(time));
    });
    return [...grid, ...times];
  }

  #draw() {
    const values = this.#lines.flatMap(([, value]) => this.#samples.map((it) => value(it) ?? 0));
    const { levels, height } = this.#scale(Math.max(0, ...values));
    const y = (/** @type {number} */ value) =>
      HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * height(value);
    const pointed = this.#pointedAt();
    const lines = this.#lines.map(([, value], index) =>
      svg("path", { class: `line colour${index}`, d: this.#path(value, y) }),
    );
    const cursor = pointed ? `M${this.#x(pointed.time)} ${TOP}V${y(0)}` : "";
    const marker = svg("path", { class: "cursor", d: cursor });
    this.#plot.replaceChildren(...this.#axes(levels, y), marker, ...lines.reverse());
    const sample = pointed ?? this.#samples.at(-1);
    const entries = this.#lines.map(([name, value], index) => {
      const shown = sample && value(sample);
      const text = shown === undefined ? "–" : this.#format(shown);
      return h("li", { class: `colour${index}` }, name, h("b", {}, text));
    });
    const when = `${pointed ? clock(pointed.time) : ""} ${zone(this.#end)}`;
    show(this.#legend, ...entries, h("li", { class: "when" }, when));
  }
}
