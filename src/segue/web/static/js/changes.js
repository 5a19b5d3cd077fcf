// What a run did to the checkout, and its work that is not merged.

import { get } from "./api.js";
import { diff } from "./diff.js";
import { fill, h } from "./dom.js";
import { now } from "./format.js";
import { notice } from "./widgets.js";

const REST_SECONDS = 5; // Each look runs git.

export function changesTab() {
  const element = h(".scrolls.stack.padded", { tabindex: 0 });
  let shown = { at: 0 };

  async function refresh({ id, seq, status }) {
    if (status === shown.status && (seq === shown.seq || now() - shown.at < REST_SECONDS)) return;
    const { places, note } = await get(`runs/${id}/changes`);
    const content = JSON.stringify([places, note]);
    const place = ({ title, patch, note }) => [h("h3", title), diff(patch), note && h("p.subtle", note)];
    const none = notice("note", "No changes to files", note || "What its steps write shows here.");
    if (content !== shown.content) fill(element, places.length ? places.map(place) : none);
    shown = { seq, status, content, at: now() };
  }

  return { element, refresh };
}
