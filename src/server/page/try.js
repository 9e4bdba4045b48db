// The form that tries pasted records against a schema key.

import { post } from "./api.js";
import { find, findAs, onSubmit } from "./dom.js";
import { Preview } from "./preview.js";

/** @import { Status } from "./answers.js" */

const form = findAs("#try", HTMLFormElement);
const preview = new Preview(find("#preview"), form);
/** When the templates were loaded. A result from other templates may no longer be true. */
let loadedAt = "";

onSubmit(form, () => {
  const key = encodeURIComponent(findAs("#try-key", HTMLSelectElement).value);
  const records = findAs("#record", HTMLTextAreaElement).value;
  preview.show(() => post(`v1/publish/${key}?dry_run=true`, records));
});

/** @param {Status} status */
export function showTry(status) {
  form.hidden = !status.may.includes("publish");
  if (status.reload.loaded_at !== loadedAt) preview.clear();
  loadedAt = status.reload.loaded_at;
}
