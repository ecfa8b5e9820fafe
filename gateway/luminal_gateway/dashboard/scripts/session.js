// Who is signed in, and what they may do. The key itself is never kept in the browser.

import { call, chosenOrg, send, useCsrfToken } from "./api.js";

const ROLES = ["inference", "deploy", "admin", "operator"];

/** The key behind the session. */
export let me;

/** Each role may do all that those before it may. */
export const may = (role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);
export const org = () => chosenOrg ?? me.org;
export const isAtHome = () => org() === me.org;

/** `secret` is an API key, or the token of a link from `luminal dashboard`. */
export async function signIn(secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  await adopt(await call("/api/sessions", { method: "POST", headers }));
}

export async function resume() {
  await adopt(await call("/api/sessions/current"));
}

export async function signOut() {
  await send("DELETE", "/api/sessions/current");
  location.assign(location.pathname);
}

async function adopt(response) {
  const identity = await response.json();
  useCsrfToken(identity.csrf_token);
  me = identity.key;
}
