// Two evals side by side: which cases moved, and what differed between them.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { ago, capital, count, dollars, dotted, percent } from "./format.js";
import { go, route } from "./route.js";
import { badge, meter, notice } from "./widgets.js";

const LOOKS = { regressed: "failed", improved: "completed", new: "pending", "not run": "pending", same: "skipped" };

export function evalsPage() {
  const [totals, sides, cases] = [h("p.subtle"), h(".pair"), h(".stack")];

  async function refresh() {
    const { labels } = await get("evals");
    if (!labels.length)
      return fill(cases, h(".card", notice("scales", "No evals yet", "Run a suite with `segue eval --label NAME`.")));
    const { after = labels[0].label, before = (labels[1] ?? labels[0]).label } = route().query;
    const comparison = await get("evals/comparison", { before, after });
    const focused = document.activeElement.name;
    const order = (each) => Object.keys(LOOKS).indexOf(each.change);
    const { length: regressed } = comparison.regressed;
    fill(
      totals,
      dotted(
        count(labels.length, "result"),
        before !== after && (regressed ? `${count(regressed, "case")} regressed` : "no case regressed"),
      ),
    );
    fill(sides, side("before", before, labels), side("after", after, labels));
    fill(
      cases,
      h(
        ".card.cases",
        table(
          comparison.cases.sort((a, b) => order(a) - order(b)),
          comparison.failures,
        ),
      ),
    );
    sides.querySelector(`[name="${focused}"]`)?.focus();
  }

  const head = h("header.head", h(".titles", h("h1", "Evals"), totals));
  return { element: h(".page.narrow", head, sides, cases), refresh };
}

function side(name, chosen, labels) {
  const { passed, total, created, run } = labels.find(({ label }) => label === chosen);
  const options = labels.map(({ label }) => h("option", { selected: label === chosen }, label));
  return h(
    ".card.stack.padded",
    h(
      "label.field",
      capital(name),
      h("select", { name, onchange: (event) => go({ [name]: event.target.value }) }, options),
    ),
    meter("Samples that passed", passed / total, "completed"),
    h("p.subtle", `${passed} of ${count(total, "sample")} passed · `, h("a", { href: `#/runs/${run}` }, ago(created))),
  );
}

function table(cases, failures) {
  const score = (each) =>
    each ? [`${each.passed}/${each.total}`, each.usd > 0 && h("p.subtle", dollars(each.usd))] : "–";
  const row = ({ name, change, before, after, chance, inputs }) =>
    h(
      "tr",
      h(
        "td",
        h("strong", name),
        failures[name]?.map((failure) => h("p.subtle", failure)),
      ),
      h(
        "td",
        badge(LOOKS[change], capital(change)),
        chance !== null && h("p.subtle", `By luck alone, ${percent(chance)} of the time`),
      ),
      h("td", score(before)),
      h("td", score(after)),
      h(
        "td",
        Object.entries(inputs).map(([input, pair]) =>
          h("p", `${input}: `, h("code", pair.map((each) => each || "absent").join(" → "))),
        ),
      ),
    );
  const heads = ["Case", "Change", "Before", "After", "What differed"].map((title) => h("th", title));
  return h("table", h("thead", h("tr", heads)), h("tbody", cases.map(row)));
}
