// What is shown in place of content: waiting, nothing yet, or a failure.

import { fill, h } from "../dom.js";
import { iconButton } from "./controls.js";
import { icon } from "./icons.js";

export function loading() {
  const label = h("span.unseen", { role: "status" }, "Loading");
  return h("div.stack.skeleton", label, h("div"), h("div"), h("div"));
}

/** `command` is what to run next. */
export function empty(title, advice, command) {
  return h("div.empty", h("h3", title), h("p", prose(advice)), command && copyable(command));
}

export function notice(tone, message) {
  return h("p.notice", { class: tone }, prose(message));
}

export function failure(error, retry) {
  const again = h("button", { onclick: retry }, "Try again");
  return h("div.card", h("div.empty", h("p", { role: "alert" }, prose(error.message)), again));
}

/** The platform's messages put commands between backticks. */
export function prose(message) {
  return message.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

export function copyable(text) {
  const code = h("code", text);
  const button = iconButton("copy", "Copy", async () => {
    getSelection().selectAllChildren(code);
    if (!navigator.clipboard) return; // Plain HTTP has none, and the reader copies the selection.
    await navigator.clipboard.writeText(text);
    fill(button, icon("check"));
  });
  return h("div.copyable", code, button);
}
