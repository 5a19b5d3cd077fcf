import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";
const PATHS = {
  // Statuses. Each has a shape of its own, so that colour is never the only sign.
  running: `${RING}M6.9 6.1v3.8L10 8z`,
  completed: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  failed: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  partial: `${RING}M8 5v3.4M8 11v.01`,
  waiting: `${RING}M6.3 6.4a1.75 1.75 0 1 1 2.4 1.6c-.5.2-.7.5-.7.9M8 11.2v.01`,
  stopped: `${RING}M6.5 6v4M9.5 6v4`,
  interrupted: `${RING}M8.7 4.8L6.5 8h3L7.3 11.2`,
  reused: "M2.3 8a5.7 5.7 0 1 0 1.8-4.15L2.3 5.6M2.3 2.4v3.2h3.2",
  retired: `${RING}M3.7 12.3l8.6-8.6`,
  skipped: `${RING}M5.5 8h5`,
  pending: RING,
  // Others
  logo: "M2 11.5h1.5c5 0 4-7 9-7H14",
  spinner: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  play: "M5 3.2v9.6L12.5 8z",
  stop: "M4 4h8v8H4z",
  plus: "M8 3v10M3 8h10",
  theme: `${RING}M8 1.75v12.5M8 5.5l3-2.7M8 9l5.2-4.3M8 12.3l6.2-5`,
  note: "M3.5 1.75h6l3 3v9.5h-9zM6 8h4M6 11h4",
  scales: "M3 13.5v-4M8 13.5v-11M13 13.5v-7",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5a4.75 4.75 0 0 0 0-9.5zM10.5 10.5l3.25 3.25",
};
PATHS.cancelled = PATHS.skipped;

/** @param {string} [label] For an icon that stands alone. */
export function icon(name, label) {
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  return h(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", ...meaning }, h("path", { d: PATHS[name] ?? RING }));
}
