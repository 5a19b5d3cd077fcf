// Numbers and times, for people.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const clockFace = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const now = () => Date.now() / 1000;
export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const percent = (share) => `${Math.round(share * 100)}%`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clock = (ts) => clockFace.format(ts * 1000);
export const date = (ts) => calendar.format(ts * 1000);
export const tokens = (usage) => usage.input + usage.output + usage.cache_read + usage.cache_write;

export function duration(seconds) {
  if (seconds < 0.0995) return `${Math.round(Math.max(seconds, 0) * 1000)}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const pad = (value) => String(value % 60).padStart(2, "0");
  return minutes < 60 ? `${minutes}m ${pad(Math.round(seconds))}s` : `${Math.floor(minutes / 60)}h ${pad(minutes)}m`;
}

export function ago(ts) {
  const minutes = Math.floor((now() - ts) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

/** An unknown price is not zero. */
export function dollars(usd) {
  return usd === null ? "unpriced" : `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;
}

/** Dollars, or tokens where the price is unknown, or nothing if nothing was used. */
export function cost(usd, used) {
  return usd ? dollars(usd) : used ? `${compact(used)} tok` : "";
}

const UNSEEN = /[\p{Cc}\p{Default_Ignorable_Code_Point}\u2028\u2029]/u;
/** Line ends and tabs, and the joiners that emoji and some scripts need. */
const HARMLESS = /[\n\t]|\r$|(?<=[^\0-\x7f])(?:\u200c|\u200d|\ufe0f)/u;
const HIDING = new RegExp(`(?!${HARMLESS.source})${UNSEEN.source}`, "gmu");

/** Spell out characters that hide or reorder text, in what a person is to approve. */
export function unmasked(text) {
  const spelled = (character) => `‹U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
  return text.replace(HIDING, spelled);
}
