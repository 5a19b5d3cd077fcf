// A run's figures, and how it last ended.

import { h } from "./dom.js";
import { capital, compact, cost, count, dollars, dotted, duration, now, number, percent, tokens } from "./format.js";
import { icon } from "./icons.js";
import { meter, withCode } from "./widgets.js";

const MEASURES = { usd: "Budget", tokens: "Token budget", seconds: "Time budget", turns: "Turn budget" };

export function figures(run) {
  const { ran, reused, retired } = run.steps;
  const [done, total] = run.progress ?? [];
  const saved = cost(run.saved.usd, tokens(run.saved));
  const steps = dotted(
    reused || retired ? `${number(ran)} ran` : "finished",
    reused && `${number(reused)} reused`,
    retired && `${number(retired)} retired`,
  );
  return h(
    "dl.card.figures",
    total && figure("Progress", `${number(done)} of ${number(total)}`, meter("Progress", done / total, "running")),
    figure("Steps", number(ran + reused), steps),
    figure(
      "Time",
      duration((run.ended ?? now()) - run.began),
      run.attempts > 1 ? "in this attempt" : run.ended ? "in all" : "so far",
    ),
    figure(
      "Spent",
      capital(dollars(run.usage.usd)),
      dotted(`${compact(tokens(run.usage))} tokens`, saved && `${saved} saved`),
    ),
    run.budgets.map(budget),
  );
}

function budget({ measure, share, text, marks }) {
  const status = share * 100 >= marks.at(-2) ? "failed" : share * 100 >= marks[0] ? "waiting" : "running";
  return figure(MEASURES[measure], [percent(share), h("small", text)], meter(MEASURES[measure], share, status, marks));
}

function figure(label, value, detail) {
  return h("", h("dt", label), h("dd.value", value), h("dd.subtle", detail));
}

export function ending(run) {
  const [title, detail] = explanation(run);
  const branches = run.ending?.branches ?? [];
  return [
    title &&
      h(
        ".callout",
        { "data-status": run.status },
        icon(run.status),
        h("", h("p", withCode(title)), detail && h("pre", detail)),
      ),
    branches.length > 0 &&
      h(
        "p.subtle.branches",
        "Work is kept on ",
        branches.map((branch) => h("code", branch)),
      ),
  ];
}

function explanation({ status, ending, questions }) {
  if (status === "interrupted")
    return ["Its process died. A resume reuses all that had finished, and continues the rest."];
  if (!ending) return [];
  if (status === "failed") return ["It failed. Mend the cause and resume: finished steps are reused.", ending.error];
  if (status === "partial")
    return [`${count(ending.failed, "item")} failed. A resume can try them again.`, ending.failures.join("\n")];
  if (status === "stopped") return [`It was stopped${ending.reason ? `: ${ending.reason}` : ""}.`];
  if (status !== "waiting" || questions.length) return [];
  return [
    ending.consent
      ? "Going on would drop finished work. Resume shows which, and asks."
      : "It has its answers. Resume it to go on.",
  ];
}
