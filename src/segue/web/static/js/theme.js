// Light or dark: as the system has it, until a person chooses the other.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export function themeButton() {
  const { dataset } = document.documentElement;
  const toggle = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = dataset.theme ? "" : system === "dark" ? "light" : "dark";
    stored((storage) => storage.setItem("theme", dataset.theme));
  };
  dataset.theme = stored((storage) => storage.getItem("theme")) ?? "";
  return h("button.quiet", { "aria-label": "Switch between light and dark", onclick: toggle }, icon("theme"));
}

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A preview of an exported file may have no storage.
  }
}
