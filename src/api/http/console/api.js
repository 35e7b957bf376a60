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

/** The broker could not be reached, or took too long. */
export class NoAnswer extends Error {}

const TIMEOUT_MILLIS = 30_000;
/** The name of the header that carries the session's token, and of its place in the storage. */
const SESSION = "ringmq-session";

/** All tabs share the token, unless the browser's settings deny the storage. */
function openStorage() {
  try {
    return localStorage;
  } catch {
    return /** @type {Record<string, string>} */ ({});
  }
}

const storage = openStorage();

/** @param {Parameters} parameters */
function queryOf(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== null && value !== undefined && value !== "") query.set(name, String(value));
  }
  return query.size > 0 ? `?${query}` : "";
}

/**
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @param {Record<string, string>} [more] Further headers.
 * @param {string} [text] The request's body.
 */
async function call(method, path, more, text) {
  // `fetch` refuses a relative address on a page that was opened as user:secret@host.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const headers = { [SESSION]: storage[SESSION] ?? "none", ...more };
  const fail = () => Promise.reject(new NoAnswer());
  const signal = AbortSignal.timeout(TIMEOUT_MILLIS);
  const response = await fetch(url, { method, headers, signal, body: text }).catch(fail);
  const body = await response.arrayBuffer().catch(fail);
  if (response.ok) return body;
  const cause = new TextDecoder().decode(body).trim();
  throw new Refusal(response.status, cause, response.headers.get("ringmq-leader"));
}

/** @param {ArrayBuffer} body */
const parse = (body) => JSON.parse(new TextDecoder().decode(body));

/**
 * @param {string} path
 * @param {Parameters} parameters
 */
export const getBytes = (path, parameters) => call("GET", path + queryOf(parameters));

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @returns {Promise<any>}
 */
export const get = (path, parameters) => getBytes(path, parameters).then(parse);

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @param {string} [body]
 * @returns {Promise<any>}
 */
export const post = (path, parameters, body) =>
  call("POST", path + queryOf(parameters), {}, body).then(parse);

/**
 * @param {string} user
 * @param {string} secret
 */
export async function signIn(user, secret) {
  const pair = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${secret}`)));
  storage[SESSION] = parse(await call("POST", "sign-in", { authorization: `Basic ${pair}` })).token;
}

/** The browser forgets the token at once, even if the broker does not answer. */
export function signOut() {
  const ended = call("POST", "sign-out");
  delete storage[SESSION];
  return ended;
}

/**
 * Resolves to why a request failed, or to `null`. Any other error is a fault of the console.
 * @param {Promise<unknown>} work
 * @returns {Promise<Refusal | NoAnswer | null>}
 */
export const failureOf = (work) =>
  work.then(
    () => null,
    (error) =>
      error instanceof Refusal || error instanceof NoAnswer ? error : Promise.reject(error),
  );

/** @param {Refusal | NoAnswer} failure */
export const causeOf = (failure) =>
  failure instanceof Refusal
    ? `The broker says: ${failure.message}.`
    : "The broker does not answer.";

/**
 * @param {string} page
 * @param {Parameters} parameters
 */
export function address(page, parameters = {}) {
  return `#/${page}${queryOf(parameters)}`;
}
