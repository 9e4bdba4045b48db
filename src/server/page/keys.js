// The table of schema keys, and the lists that offer them.

import { element, fill, find } from "./dom.js";

/** @import { SchemaKey, Status } from "./answers.js" */

/** @param {SchemaKey} key */
function drawKey({
  key,
  subject,
  version,
  resolved_version: resolved,
  problem,
  problem_kind: kind,
  trouble,
}) {
  const shown = version === "latest" && resolved ? `latest (${resolved})` : `${version ?? "none"}`;
  const cells = [element("code", "", key), subject ?? "none", shown];
  const rows = [element("tr", "", ...cells.map((cell) => element("td", "", cell)))];
  const remark = problem ?? trouble?.reason;
  if (remark) {
    const cell = element("td", kind === "loading" ? "remark quiet" : "remark problem", remark);
    cell.colSpan = cells.length;
    rows.push(element("tr", "", cell));
  }
  return rows;
}

/** @param {Status} status */
export function showKeys(status) {
  fill(find("#keys"), status.schema_keys, drawKey);
  const names = status.schema_keys.map(({ key }) => key);
  fill(find("#try-key"), names, (name) => new Option(name, name));
  fill(find("#history-key"), ["", ...names], (name) => new Option(name || "Any", name));
}
