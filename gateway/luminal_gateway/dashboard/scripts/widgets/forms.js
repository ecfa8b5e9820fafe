// Forms and dialogs. The browser's own dialog keeps the focus inside, and gives it back.

import { fill, h } from "../dom.js";
import { notice } from "./states.js";

/** `submit` gets the fields by name. What it throws is shown, and the form stays as it was. */
export function form({ action, tone, cancel, submit }, ...fields) {
  const alert = h("div", { role: "alert" });
  const button = h("button.primary", { class: tone }, action);
  const back = cancel && h("button", { type: "button", onclick: cancel }, "Cancel");

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true"; // Not `disabled`, which would drop the focus.
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      fill(alert, notice("bad", error.message));
    } finally {
      button.ariaDisabled = null;
    }
  }

  return h("form.stack", { onsubmit }, fields, alert, h("footer.row", back, button));
}

/** A form in a dialog. Once that closes, gives what `submit` returned, or nothing if cancelled. */
export function ask({ title, submit, cancellable = true, ...options }, ...fields) {
  const dialog = h("dialog", { "aria-label": title });
  const close = () => dialog.close();
  let result;

  async function finish(values) {
    result = await submit?.(values);
    close();
  }

  const settings = { ...options, cancel: cancellable && close, submit: finish };
  document.body.appendChild(fill(dialog, form(settings, h("h2", title), fields))).showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(result);
    });
  });
}
