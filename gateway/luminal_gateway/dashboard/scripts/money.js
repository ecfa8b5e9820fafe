// Amounts are BigInt nano-dollars. They are never rounded, and never pass through a float.

import { h } from "./dom.js";

const DOLLAR = 1_000_000_000n;
const CENT = DOLLAR / 100n;

export function sum(amounts) {
  return amounts.reduce((total, amount) => total + amount, 0n);
}

/** Exact, with at least the cents: "$0.0000125". */
export function dollars(nanousd) {
  const [whole, fraction] = digits(nanousd);
  return `${whole}.${fraction.replace(/0{1,7}$/, "")}`;
}

/** What a person typed, such as "12.50". */
export function parseDollars(text) {
  const match = /^\$?(?=\.?\d)(\d*)(?:\.(\d{0,9}))?$/.exec(text.trim());
  if (!match) throw new Error(`“${text}” is not an amount. Write dollars, such as 25 or 0.005.`);
  const [, whole, fraction = ""] = match;
  return BigInt(whole) * DOLLAR + BigInt(fraction.padEnd(9, "0"));
}

/**
 * Exact too, and made to be read: the decimals are in threes, and those that say least are faint.
 * From a cent up, those are the ones after the cents. Below it, they are the leading zeros.
 */
export function money(nanousd) {
  const [whole, nine] = digits(nanousd);
  const fraction = nanousd % CENT ? nine.replace(/(000)+$/, "") : nine.slice(0, 2);
  const tiny = nanousd !== 0n && nanousd / CENT === 0n;
  const isFaint = (place) => (tiny ? place < fraction.search(/[1-9]/) : place >= 2);
  const decimals = [...fraction].map((digit, place) => {
    const span = h("span", digit);
    span.classList.toggle("faint", isFaint(place));
    span.classList.toggle("apart", place === 3 || place === 6);
    return span;
  });
  const front = h(tiny ? "span.faint" : "span", whole, ".");
  return h(tiny ? "data.money.tiny" : "data.money", { value: nanousd }, front, decimals);
}

export function cents(amount) {
  return money(amount * CENT);
}

function digits(nanousd) {
  const [sign, size] = nanousd < 0n ? ["−", -nanousd] : ["", nanousd];
  const whole = (size / DOLLAR).toLocaleString("en-US");
  return [`${sign}$${whole}`, String(size % DOLLAR).padStart(9, "0")];
}
