// The turns of a chat as they stream in, each reply with what it cost.

import { to } from "../address.js";
import { fill, h } from "../dom.js";
import { counted, duration } from "../format.js";
import { money } from "../money.js";
import { empty, notice } from "../widgets/states.js";
import { receiptOf, startReply } from "./chatting.js";

const NEAR_THE_END_PX = 80;

export class Conversation {
  turns = h("div.turns", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  cost = h("span");
  #messages;
  #nanousd;

  constructor() {
    this.clear();
  }

  clear() {
    this.#messages = [];
    this.#nanousd = 0n;
    fill(this.cost, money(0n));
    fill(this.turns, empty("Say something", "Replies are real requests, charged to your key."));
  }

  /** Ask with the given settings. A failure is shown in place of the reply's end. */
  async say(content, { system, ...settings }, signal) {
    const question = { role: "user", content };
    const messages = [
      ...(system ? [{ role: "system", content: system }] : []),
      ...this.#messages,
      question,
    ];
    const [thought, answer, footer] = [h("p.thought"), h("p.answer"), h("footer")];
    // A screen reader waits until the turn is no longer busy, and so does not read token by token.
    const turn = h(
      "div.turn",
      { "aria-busy": "true" },
      h("small", settings.model),
      thought,
      answer,
      footer,
    );
    this.turns.querySelector(".empty")?.remove();
    this.#follow(() => this.turns.append(h("p.turn.mine", content), turn), true);

    const complain = (error) => this.#follow(() => footer.before(notice("bad", error.message)));
    let reply, ending;
    try {
      reply = await startReply({ ...settings, messages }, signal);
      for await (const { delta, finish_reason } of reply.choices) {
        ending = finish_reason;
        this.#follow(() => {
          if (delta.reasoning_content) thought.append(delta.reasoning_content);
          if (delta.content) answer.append(delta.content);
        });
      }
    } catch (error) {
      if (!signal.aborted) complain(error);
    }
    if (answer.textContent)
      this.#messages.push(question, { role: "assistant", content: answer.textContent });
    const note = signal.aborted ? "Stopped" : ending === "length" && "Cut off at its limit";
    fill(footer, note && h("span", note));
    if (reply) await this.#charge(reply.id, footer, signal.aborted).catch(complain);
    turn.ariaBusy = "false";
  }

  async #charge(id, footer, stopped) {
    const { charge_nanousd, output_tokens, execution_ns } = await receiptOf(id, { stopped });
    this.#nanousd += charge_nanousd;
    fill(this.cost, money(this.#nanousd));
    this.#follow(() =>
      footer.prepend(
        h("strong", money(charge_nanousd)),
        h("span", `${counted(output_tokens ?? 0, "token")}, ${duration(execution_ns)}`),
        h("a", { href: to(["receipts", id]), target: "_blank" }, "Receipt"),
      ),
    );
  }

  /** Keep the end in view across a change, unless the reader has scrolled away from it. */
  #follow(change, always = false) {
    const { scrollHeight, scrollTop, clientHeight } = this.turns;
    change();
    if (always || scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) {
      this.turns.scrollTop = this.turns.scrollHeight;
    }
  }
}
