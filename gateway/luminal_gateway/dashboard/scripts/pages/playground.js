// Chat with a deployed model, through the same route as any OpenAI client.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { Conversation } from "../parts/conversation.js";
import { noModels } from "../parts/next-steps.js";
import { field, select } from "../widgets/controls.js";
import { card, page } from "../widgets/layout.js";

export default async function playground({ query, signal }) {
  const versions = await get("/api/deployments");
  const models = versions.filter(({ live, graph }) => live && graph.task === "chat");
  const heading = { title: "Playground", lead: "Try a chat model, and see what each reply costs." };
  if (!models.length) return page(heading, h("div.card", noModels("No chat model is live")));
  const conversation = new Conversation();
  const settings = settingsForm(models, query.model);
  return page(
    heading,
    h(
      "div.lopsided",
      h("div.card.chat", conversation.turns, composer(conversation, settings, signal)),
      card({ title: "Settings" }, settings),
    ),
  );
}

function settingsForm(models, chosen) {
  const names = models.map(({ name }) => [name, name]);
  const number = (name, limits) => h("input", { name, type: "number", required: true, ...limits });
  return h(
    "form.stack",
    { onsubmit: (event) => event.preventDefault() },
    field("Model", select({ name: "model" }, names, chosen)),
    field(
      "System prompt",
      h("textarea", { name: "system", rows: 4, placeholder: "The model's own" }),
    ),
    h(
      "div.pair",
      field("Temperature", number("temperature", { min: 0, max: 2, step: "any", value: 0.7 })),
      field("Max tokens", number("tokens", { min: 1, value: 256 })),
    ),
  );
}

function composer(conversation, settings, leaving) {
  const hints = { "aria-label": "Message", placeholder: "Ask something. Enter sends it." };
  const message = h("textarea", { ...hints, rows: 2, onkeydown });
  const button = h(
    "button.primary",
    { type: "button", onclick: () => (reply ? reply.abort() : ask()) },
    "Send",
  );
  const restart = h(
    "button.bare",
    { type: "button", onclick: () => conversation.clear() },
    "New chat",
  );
  let reply;
  leaving.addEventListener("abort", () => reply?.abort());

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!reply) ask();
  }

  async function ask() {
    const content = message.value.trim();
    if (!content || !settings.reportValidity()) return;
    const { tokens, temperature, ...texts } = Object.fromEntries(new FormData(settings));
    const wanted = { ...texts, temperature: Number(temperature), max_tokens: Number(tokens) };
    message.value = "";
    becomes(new AbortController());
    await conversation.say(content, wanted, reply.signal);
    becomes(null);
  }

  function becomes(underWay) {
    reply = underWay;
    restart.hidden = Boolean(reply);
    fill(button, reply ? "Stop" : "Send");
  }

  const total = h("small", "This chat: ", conversation.cost);
  return h("div.composer", message, h("div.row", total, restart, button));
}
