// One streamed chat completion, and its receipt.

import { change, get } from "../api.js";

const RECEIPT_TRIES = 10;
const RECEIPT_PAUSE_MS = 300;

/** Resolves at the first token, with the request's id and the stream of its deltas. */
export async function startReply(wanted, signal) {
  const response = await change(
    "POST",
    "/v1/chat/completions",
    { ...wanted, stream: true },
    signal,
  );
  return { id: response.headers.get("X-Request-Id"), choices: choices(response) };
}

/** A reply that ran to its end has one already. One that was stopped gets it a moment later. */
export async function receiptOf(id, { stopped }) {
  for (let tries = 1; ; tries++) {
    if (stopped) await new Promise((resolve) => setTimeout(resolve, RECEIPT_PAUSE_MS));
    try {
      return await get(`/api/requests/${id}`);
    } catch (error) {
      if (!stopped || error.status !== 404 || tries === RECEIPT_TRIES) throw error;
    }
  }
}

async function* choices(response) {
  for await (const line of lines(response.body)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) throw new Error(event.error.message);
    yield* event.choices;
  }
  throw new Error("The connection ended before the reply did.");
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const whole = (unfinished + read.value).split("\n");
    unfinished = whole.pop();
    yield* whole;
  }
}
