import { h } from "../dom.js";
import { signIn } from "../session.js";
import { field } from "../widgets/controls.js";
import { form } from "../widgets/forms.js";
import { brand } from "../widgets/layout.js";
import { copyable, notice } from "../widgets/states.js";

/** `refusal` says why a link did not work. */
export function signInPage(refusal, done) {
  const secret = h("input", {
    name: "secret",
    type: "password",
    placeholder: "lm_…",
    pattern: "\\s*[!-~]+\\s*",
    title: "An API key has no spaces or accents.",
    autocomplete: "off",
    autofocus: true,
    required: true,
  });
  const submit = ({ secret }) => signIn(secret.trim()).then(done);
  const hint = "It is exchanged for a session, and not kept in this browser.";
  return h(
    "main.entrance",
    brand(),
    h(
      "div.card",
      h("h1", "Sign in"),
      refusal && notice("warn", refusal),
      form({ action: "Sign in", submit }, field("API key", secret, hint)),
    ),
    h(
      "div.field",
      h("small", "Or open it signed in from a terminal:"),
      copyable("luminal dashboard"),
    ),
  );
}
