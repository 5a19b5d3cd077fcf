import { h } from "./dom.js";
import { notice } from "./widgets.js";

export function evalsPage() {
  const none = notice("scales", "No evals yet", "Run a suite with `segue eval --label NAME`.");
  return { element: h(".page.narrow", h("header.head", h("h1", "Evals")), h(".card", none)), async refresh() {} };
}
