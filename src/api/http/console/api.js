// Requests to the broker, and the links between pages.

/** @typedef {Record<string, string | number | null | undefined>} Parameters */

/**
 * A page of the console. `refresh` is called at once, and then again after each `every` ms.
 * @typedef {object} View
 * @property {string} title
 * @property {Node[]} nodes
 * @property {() => Promise<void>} refresh
 * @property {number} [every]
 */

/** The broker has answered with an error status. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} cause
   * @param {string | null} leader The `host:port` of the member that has the answer instead.
   */
  constructor(status, cause, leader) {
    super(cause);
    this.status = status;
    this.leader = leader;
  }
}

const TIMEOUT_MILLIS = 30_000;

/** @param {Parameters} parameters */
function queryOf(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== null && value !== undefined && value !== "") query.set(name, String(value));
  }
  return query.size > 0 ? `?${query}` : "";
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @returns {Promise<any>}
 */
export async function get(path, parameters) {
  // `fetch` refuses a relative address on a page that was opened as user:secret@host.
  const base = location.origin + location.pathname;
  const response = await fetch(new URL(`api/${path}${queryOf(parameters)}`, base), {
    signal: AbortSignal.timeout(TIMEOUT_MILLIS),
  });
  if (response.ok) return response.json();
  const cause = (await response.text()).trim();
  throw new Refusal(response.status, cause, response.headers.get("ringmq-leader"));
}

/**
 * @param {string} page
 * @param {Parameters} parameters
 */
export function address(page, parameters = {}) {
  return `#/${page}${queryOf(parameters)}`;
}
