// Logs, questions, budget marks and the like, the newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, clock, date } from "./format.js";
import { go } from "./route.js";
import { acting } from "./widgets.js";

const MOST_KEPT = 2000;

export function activityTab({ id }) {
  const feed = h("ol.feed");
  const more = h("button", { hidden: true, onclick: acting(showEarlier) }, "Show earlier");
  let [seen, earlier] = [0, null];

  async function refresh(run) {
    if (run.seq === seen) return;
    const after = feed.childElementCount > MOST_KEPT ? 0 : seen;
    const page = await get(`runs/${id}/activity`, { after });
    if (!after || page.earlier) {
      // What is here does not join up with this page, and is a click away.
      feed.replaceChildren();
      continueAt(page.earlier);
    }
    feed.prepend(...page.entries.map(draw));
    seen = page.seq;
  }

  async function showEarlier() {
    const before = earlier;
    const page = await get(`runs/${id}/activity`, { before });
    if (before !== earlier) return;
    feed.append(...page.entries.map(draw));
    continueAt(page.earlier);
  }

  function continueAt(seq) {
    earlier = seq;
    more.hidden = !seq;
  }

  return { element: h(".scrolls", { tabindex: 0 }, feed, h(".more", more)), refresh };
}

function draw({ ts, label, text, tone, span, place }) {
  return h(
    "li",
    { "data-tone": tone },
    h("time.subtle", { title: date(ts) }, clock(ts)),
    h("h3", capital(label)),
    h("p", text),
    span && h("button.link", { onclick: () => go({ step: span }) }, place),
  );
}
