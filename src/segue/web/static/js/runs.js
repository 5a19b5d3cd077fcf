// The project's runs, with those that need a person first.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { ago, cost, count, date, dollars, dotted, number, tokens } from "./format.js";
import { openGoal } from "./goal.js";
import { icon } from "./icons.js";
import { List } from "./list.js";
import { badge, meter, notice, searchBox } from "./widgets.js";

export function runsPage() {
  let search = "";
  const [totals, empty] = [h("p.subtle"), h(".instead")];
  const open = (run) => (location.hash = `#/runs/${run.id}`);
  const list = new List({ label: "Runs", role: "listbox", height: 60, load, draw, open });
  const finder = searchBox("Find a run", (event) => {
    search = event.target.value.trim();
    list.rewind();
    list.refresh();
  });

  async function load(start, size) {
    const page = await get("runs", { start, count: size, search });
    render(totals, page.total > 0 && dotted(count(page.total, "run"), page.usd && `${dollars(page.usd)} spent`));
    render(
      empty,
      !page.total &&
        (search ? notice("search", "No run matches", "Try part of an id, a goal, a flow or a status.") : welcome()),
    );
    return { ...page, rows: page.rows.map((run) => ({ ...run, ago: ago(run.updated) })) };
  }

  const start = h("button.primary", { onclick: openGoal }, icon("plus"), "New goal");
  const head = h("header.head", h(".titles", h("h1", "Runs"), totals), h(".actions", finder, start));
  return {
    element: h(".page.narrow", head, h(".card.fills", empty, list.element)),
    refresh: list.refresh,
    followsRuns: true,
  };
}

function draw(run) {
  const needed = run.asks.length > 0 || run.status === "waiting";
  const more = run.asks.length > 1 ? ` (and ${run.asks.length - 1} more)` : "";
  const about = run.asks.length ? run.asks[0] + more : dotted(run.goal || run.flow, run.about);
  const [done, total] = run.progress ?? [];
  return h(
    "a.run-row",
    { role: "option", href: `#/runs/${run.id}`, tabindex: -1, "data-needed": needed },
    h(".state", needed ? badge("waiting", "Needs you") : badge(run.status)),
    h(".names", h("strong", run.id), h("span.subtle", about)),
    h(
      ".done",
      total
        ? [meter("Progress", done / total, run.status), `${number(done)}/${number(total)}`]
        : count(run.steps, "step"),
    ),
    h(".figure", cost(run.usage.usd, tokens(run.usage))),
    h("time.subtle", { title: date(run.updated) }, run.ago),
  );
}

function welcome() {
  const ways = {
    'segue build "a goal"': "From a goal to a verified branch",
    "segue run flow.py": "A flow of your own",
    "segue demo --ui": "A free tour, with no key",
  };
  const rows = Object.entries(ways).map(([command, what]) => [h("dt", h("code", command)), h("dd", what)]);
  return notice(
    "logo",
    "No runs yet",
    "Runs of this project show here as they begin, wherever they are started.",
    h("dl.ways", rows),
  );
}
