// Calls to the platform's public API. The browser adds the session's cookie.

import { queryString } from "./address.js";

/** The organisation that the operator has chosen to look at, if any. */
export const chosenOrg = new URLSearchParams(location.search).get("org");

const everyChange = { "Content-Type": "application/json" };

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useCsrfToken(token) {
  everyChange["X-CSRF-Token"] = token;
}

/** The address of something that belongs to the organisation in view. */
export function url(path, query = {}) {
  return path + queryString({ ...query, org: chosenOrg });
}

export async function get(path, query) {
  return json(await call(url(path, query)));
}

export async function send(method, path, body) {
  return json(await change(method, path, body));
}

/** Like `send`, but gives the response itself, whose body may be a stream. */
export function change(method, path, body, signal) {
  return call(path, { method, headers: everyChange, body: body && stringify(body), signal });
}

export async function call(path, options) {
  const response = await fetch(path, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The platform does not answer. Check your connection, or `luminal status`.");
  });
  if (response.ok) return response;
  const { status } = response;
  const isOurs = response.headers.get("Content-Type")?.startsWith("application/json");
  const message = isOurs ? (await response.json()).error.message : `A proxy answered ${status}.`;
  if (status === 401) dispatchEvent(new Event("signedout"));
  throw new ApiError(status, message);
}

/** Money is read from its digits into BigInts: a Number is exact only up to $9,007,199. */
async function json(response) {
  if (response.status === 204) return null;
  return JSON.parse(await response.text(), (key, value, parsed) => {
    if (typeof value === "number" && /nanousd|cents/.test(key)) return BigInt(parsed.source);
    return value;
  });
}

function stringify(body) {
  return JSON.stringify(body, (_, value) => {
    return typeof value === "bigint" ? JSON.rawJSON(String(value)) : value;
  });
}
