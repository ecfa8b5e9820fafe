// The keys that the reader may know of. Receipts and caps name a key only by its id.

import { get } from "./api.js";
import { may, me } from "./session.js";

export async function keyring() {
  const keys = may("admin") ? await get("/api/keys") : [me];
  const names = new Map(keys.map(({ id, name }) => [id, name]));
  return { keys, nameOf: (id) => names.get(id) ?? id };
}

export function stateOf(key) {
  if (key.revoked_at) return "revoked";
  return key.expires_at && new Date(key.expires_at) <= new Date() ? "expired" : "active";
}
