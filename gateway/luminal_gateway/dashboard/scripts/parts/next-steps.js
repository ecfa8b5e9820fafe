// Empty states that several pages share. Each offers only what the reader may do.

import { isAtHome, may, org } from "../session.js";
import { empty } from "../widgets/states.js";

const FIRST_DEPLOY = "luminal deploy hf:HuggingFaceTB/SmolLM2-135M-Instruct --name chat";

export function noRequests() {
  const title = "No requests in this period";
  if (!isAtHome()) {
    const advice = "A new organisation needs a key before it can deploy.";
    return empty(title, advice, `luminal keys create --org ${org()} --role admin`);
  }
  const advice = "Call a model, and it shows here at once. `luminal models` lists yours.";
  return empty(title, advice, 'luminal chat MODEL "What is gravity?"');
}

export function noModels(title) {
  if (!may("deploy")) return empty(title, "Someone with a `deploy` key has to deploy one first.");
  return empty(title, "Deploy one from Hugging Face, or from a file of your own.", FIRST_DEPLOY);
}
