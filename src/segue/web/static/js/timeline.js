// An attempt's branches and steps, each with a bar for when it ran.

import { get, live } from "./api.js";
import { h, render } from "./dom.js";
import { capital, cost, dotted, duration, now, number } from "./format.js";
import { icon } from "./icons.js";
import { List } from "./list.js";
import { go, route } from "./route.js";
import { notice, searchBox } from "./widgets.js";

const FILTERS = { "": "All", running: "Unfinished", turns: "Turns", trouble: "Trouble" };
const TAGGED = new Set(["reused", "retired", "skipped", "cancelled", "stopped", "interrupted", "waiting"]);
const TIMELESS = new Set(["reused", "retired", "skipped", "loading"]);

export function timelineTab(run) {
  const view = { only: "", search: "", folded: new Set(), seconds: 0, selected: null };
  const [filters, axis, empty] = [h(".segments", { role: "group", "aria-label": "Show" }), h(".axis"), h(".instead")];
  const keys = { ArrowLeft: (row) => fold(row, true), ArrowRight: (row) => fold(row, false) };
  const list = new List({ label: "Timeline", role: "tree", height: 32, grows: true, load, draw, open, keys });
  list.following = live && !run.ended;

  async function load(start, count) {
    const { only, search, folded } = view;
    const page = await get(`runs/${run.id}/rows`, { start, count, only, search, attempt: run.attempt, folded: [...folded].join() });
    const [title, advice] = only || search ? ["No step matches", "Choose All, or search for less."] : ["No steps", "They show here as they begin."];
    const button = ([name, label]) => h("button", { "aria-pressed": String(name === only), onclick: () => narrow({ only: name }) }, label);
    render(filters, Object.entries(FILTERS).map(button));
    render(empty, !page.total && !page.loading && notice("search", title, advice));
    return page;
  }

  function narrow(changes) {
    Object.assign(view, changes);
    list.rewind();
    list.refresh();
  }

  function fold(row, closed) {
    if (!row.group) return;
    view.folded[closed ? "add" : "delete"](row.id);
    list.following = false;
    list.refresh();
  }

  function open(row, event) {
    if (row.kind === "retired" || (row.group && event.target.closest(".fold"))) fold(row, !view.folded.has(row.id));
    else go({ step: row.id });
  }

  function draw(row) {
    const place = { role: "treeitem", "aria-level": row.depth + 1, "aria-expanded": row.group && String(!view.folded.has(row.id)) };
    const state = { "aria-selected": String(row.id === view.selected), "data-status": row.status, "data-kind": row.kind };
    return h(
      ".span-row",
      { ...place, ...state },
      h(
        ".label",
        { "--depth": Math.min(row.depth, 12) },
        h("span.fold", row.group && icon("chevron")),
        icon(row.status, row.status),
        h("span.name", row.name),
        TAGGED.has(row.status) && row.kind !== "retired" && h("span.tag", capital(row.status)),
        h("span.facts", dotted(row.progress?.map(number).join("/"), row.doing || row.facts)),
      ),
      h(".figure.cost", cost(row.usd, row.tokens)),
      h(".figure", !TIMELESS.has(row.status) && duration((row.to ?? view.seconds) - row.from)),
      h(".track", h("i", { "--from": row.from, "--to": row.to })),
    );
  }

  function refresh(latest) {
    view.seconds = (latest.ended ?? now()) - latest.began;
    view.selected = Number(route().query.step);
    list.element.style.setProperty("--seconds", Math.max(view.seconds, 0.001));
    render(axis, h("span", "0"), h("span", duration(view.seconds / 2)), h("span", duration(view.seconds)));
    return list.refresh();
  }

  const finder = live && searchBox("Find a step", (event) => narrow({ search: event.target.value.trim() }));
  return { element: [h(".toolbar", filters, finder, axis), empty, list.element], refresh };
}
