// Numbers, times and errors as the page words them.

/** @param {number} value */
export function number(value) {
  return Math.round(value).toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 2 * 86400) return count(Math.floor(seconds / 86400), "day");
  if (seconds >= 2 * 3600) return count(Math.floor(seconds / 3600), "hour");
  if (seconds >= 60) return count(Math.floor(seconds / 60), "minute");
  return count(Math.max(0, Math.floor(seconds)), "second");
}

/**
 * Both times are the service's, as the browser's clock may be wrong.
 * @param {string} time
 * @param {string} now
 */
export function age(time, now) {
  return duration((Date.parse(now) - Date.parse(time)) / 1000);
}

/**
 * A time in UTC, as the searches take it and the logs give it.
 * @param {string} time
 */
export function utc(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/**
 * The parts that there are, in one line.
 * @param {...(string | false | null | undefined)} parts
 */
export function facts(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}
