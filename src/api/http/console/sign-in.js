// The sign-in page, and the user's name with the button that signs out.

import { causeOf, failureOf, signIn, signOut } from "./api.js";
import { card, field, h, note, show } from "./elements.js";

/**
 * @param {() => void} onSignedIn
 * @returns {import("./api.js").View}
 */
export function signInPage(onSignedIn) {
  const user = h("input", { autocomplete: "username", autocapitalize: "none", required: "" });
  const secret = h("input", { type: "password", autocomplete: "current-password", required: "" });
  const outcome = h("p", { class: "alarming", role: "status" });
  const fields = [field("User", user), field("Secret", secret)];
  const form = h("form", {}, ...fields, h("button", {}, "Sign in"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    show(outcome);
    const failure = await failureOf(signIn(user.value.trim(), secret.value));
    if (!failure) return onSignedIn();
    show(outcome, causeOf(failure));
    secret.select();
  });
  const warning = !isSecureContext && note("This page is not encrypted. Use https if you can.");
  const page = h(
    "div",
    { class: "sign-in" },
    card(null, h("h1", {}, "Sign in"), form, outcome, warning),
  );
  return { title: "Sign in", nodes: [page], refresh: async () => user.focus() };
}

/**
 * @param {string} user
 * @param {() => void} onSignedOut
 */
export function account(user, onSignedOut) {
  const leave = h("button", { class: "button" }, "Sign out");
  leave.addEventListener("click", () => {
    failureOf(signOut());
    onSignedOut();
  });
  return [h("span", { class: "clipped" }, user), leave];
}
