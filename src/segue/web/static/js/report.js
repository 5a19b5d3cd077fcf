// What a run has reported, and what it returned.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { date } from "./format.js";
import { markdown } from "./markdown.js";

export function reportTab() {
  const element = h(".scrolls.reading", { tabindex: 0 });
  let shown = null;

  async function refresh(run) {
    const version = `${run.reports} ${run.status}`;
    if (version === shown) return;
    const { reports, result } = await get(`runs/${run.id}/reports`);
    const report = ({ ts, tree }, at) => h("article", at > 0 && h("h3", `Earlier, ${date(ts)}`), markdown(tree));
    fill(element, reports.map(report), result !== null && h("article", h("h3", "Result"), h("pre", result)));
    shown = version;
  }

  return { element, refresh };
}
