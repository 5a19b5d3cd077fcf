// Small parts that several pages use.

import { h } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";

const TOAST_MS = 7000;
export const toasts = h(".toasts", { role: "status" });

export function badge(status, label = capital(status)) {
  return h("span.badge", { "data-status": status }, icon(status), label);
}

/** @param {number[]} marks Percentages to draw a tick at. */
export function meter(label, share, status, marks = []) {
  const range = { role: "progressbar", "aria-label": label, "aria-valuenow": Math.min(100, Math.round(share * 100)) };
  const ticks = marks.filter((mark) => mark < 100).map((mark) => h("i", { "--at": `${mark}%`, title: `${mark}%` }));
  return h(".meter", { ...range, "data-status": status, "--share": Math.min(share, 1) }, ticks);
}

/** For an empty or broken view: what is the matter, and what to do. */
export function notice(symbol, title, advice, ...more) {
  return h(".notice", icon(symbol), h("h2", title), h("p", withCode(advice)), more);
}

/** Segue's own messages put commands in backticks. */
export function withCode(message) {
  return message.split("`").map((part, at) => (at % 2 ? h("code", part) : part));
}

export function searchBox(label, oninput) {
  return h(
    "label.search",
    icon("search"),
    h("input", { type: "search", placeholder: label, "aria-label": label, oninput }),
  );
}

export function toast(message, status = "completed") {
  const element = toasts.appendChild(
    h(".toast", { "data-status": status }, icon(status), h("span", withCode(message))),
  );
  setTimeout(() => element.remove(), TOAST_MS);
}

/** A handler for a button or form. It cannot be set off twice at once, and says why if it fails. */
export function acting(work) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await work(event);
    } catch (error) {
      toast(error.message, "failed");
    } finally {
      button.ariaBusy = null;
    }
  };
}

/** Opens a modal dialog, which is gone once it is closed. */
export function dialog(title, ...content) {
  const close = h("button.quiet", { "aria-label": "Close", onclick: () => element.close() }, icon("close"));
  const element = h("dialog", { "aria-label": title }, h("header", h("h2", title), close), content);
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
  return element;
}

/** As `acting`, for a dialog: a toast would be behind it, so a failure is told in `place`. */
export function actingIn(place, work) {
  return acting((event) => work(event).catch((error) => place.replaceChildren(...withCode(error.message))));
}
