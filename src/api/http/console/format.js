// Numbers and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNKNOWN = "–";

/** @param {number | null | undefined} value */
export const count = (value) => (typeof value === "number" ? WHOLE.format(value) : UNKNOWN);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number | undefined} value */
export const rate = (value) => (value && value < 10 ? value.toFixed(1) : count(value));

/**
 * @param {number | null | undefined} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  if (typeof value !== "number") return UNKNOWN;
  let [shown, unit] = [value, 0];
  while (shown >= 1000 && unit < units.length - 1) [shown, unit] = [shown / step, unit + 1];
  return `${THREE_DIGITS.format(shown)} ${units[unit]}`;
}

/** @param {number | null} value */
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number | undefined} value */
export const micros = (value) => scaled(value, 1000, ["µs", "ms", "s"]);

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} value */
const two = (value) => String(value).padStart(2, "0");

/** @param {number} millis */
export function clock(millis) {
  const date = new Date(millis);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

/**
 * The browser's time zone at that time, such as UTC+08:00.
 * @param {number} millis
 */
export function zone(millis) {
  const ahead = -Math.round(new Date(millis).getTimezoneOffset());
  const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
  return ahead === 0 ? "UTC" : `UTC${ahead > 0 ? "+" : "-"}${two(hours)}:${two(minutes)}`;
}

/** @param {number} millis */
export function day(millis) {
  const date = new Date(millis);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
}

/**
 * In the browser's time zone.
 * @param {number} millis
 */
export function time(millis) {
  const date = new Date(millis);
  if (Number.isNaN(date.getTime())) return `${millis} ms after 1970`;
  const fraction = String(date.getMilliseconds()).padStart(3, "0");
  return `${day(millis)} ${clock(millis)}.${fraction} ${zone(millis)}`;
}
