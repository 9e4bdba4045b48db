// Asks for a token.

import { token } from "./api.js";
import { find, findAs, setText } from "./dom.js";

/** @import { Refused } from "./api.js" */

const form = findAs("#sign-in", HTMLFormElement);
const input = findAs("#token", HTMLInputElement);

/** @param {Refused} refusal */
function whatWasWrong(refusal) {
  if (refusal.status === 403) return `That token cannot open this page: ${refusal.message}.`;
  return token.get() ? "That token is not the service's." : "";
}

/**
 * Resolves once a token has been typed.
 * @param {Refused} refusal
 * @returns {Promise<void>}
 */
export function askForToken(refusal) {
  setText(find("#sign-in-problem"), whatWasWrong(refusal));
  token.forget();
  find("main").hidden = true;
  find("#sign-out").hidden = true;
  form.hidden = false;
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      token.set(input.value.trim());
      form.reset();
      resolve();
    };
  });
}

export function showSignedIn() {
  form.hidden = true;
  find("main").hidden = false;
  find("#sign-out").hidden = !token.get();
}

// Loading the page again leaves nothing on it that the old token gave.
find("#sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
