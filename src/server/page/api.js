// Calls to the service, and the token that they carry.

import { parseAnswer } from "./json.js";

/** Where the service is. It may be under any prefix. */
const BASE = new URL("..", import.meta.url).href;
/** One site may have several services, each with its own token. */
const TOKEN_ITEM = `avropub-token ${BASE}`;

/** The service answered, and said no. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** No answer came, so a change may or may not have been made. */
export class NoAnswer extends Error {
  constructor() {
    super("The service did not answer.");
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_ITEM),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_ITEM, value),
  forget: () => sessionStorage.removeItem(TOKEN_ITEM),
};

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function call(path, request) {
  const headers = new Headers(request.headers);
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  let response, text;
  try {
    response = await fetch(BASE + path, { ...request, headers });
    text = await response.text();
  } catch {
    throw new NoAnswer();
  }
  // Any other answer is a proxy's.
  if (response.headers.get("Content-Type") !== "application/json") {
    if (response.status >= 500) throw new NoAnswer();
    throw new Refused(response.status, `Something else answered, with HTTP ${response.status}.`);
  }
  const answer = parseAnswer(text);
  // An answer that counts dead records has an error's status, but is no refusal.
  if (!response.ok && "error" in answer) throw new Refused(response.status, answer.error);
  return answer;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | null | undefined>} query
 * @param {number} [timeoutMs]
 */
export function get(path, query, timeoutMs = 60000) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined) given.set(name, String(value));
  }
  return call(`${path}?${given}`, { signal: AbortSignal.timeout(timeoutMs) });
}

/**
 * There is no time limit, because a retry of many letters takes as long as it takes.
 * @param {string} path
 * @param {string} [body]
 */
export function post(path, body) {
  return call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
}
