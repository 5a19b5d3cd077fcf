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
const LEAPS = [1, 60, 3600].flatMap((unit) => [1, 2, 3, 4, 6, 10, 16, 24, 40].map((each) => each * unit)).slice(5);
const TIMELESS = new Set(["reused", "retired", "skipped", "loading"]);

export function timelineTab(run) {
  const view = { only: "", search: "", folded: new Set(), seconds: 0, selected: null };
  const [filters, axis, empty] = [h(".segments", { role: "group", "aria-label": "Show" }), h(".axis"), h(".instead")];
  const keys = { ArrowLeft: (row) => fold(row, true), ArrowRight: (row) => fold(row, false) };
  const list = new List({ label: "Timeline", role: "tree", height: 32, grows: true, load, draw, open, keys });
  list.following = live && !run.ended;

  async function load(start, count) {
    const { only, search, folded } = view;
    const page = await get(`runs/${run.id}/rows`, {
      start,
      count,
      only,
      search,
      attempt: run.attempt,
      folded: [...folded].join(),
    });
    const [title, advice] =
      only || search
        ? ["No step matches", "Choose All, or search for less."]
        : ["No steps", "They show here as they begin."];
    render(empty, !page.total && !page.loading && notice("search", title, advice));
    const state = ({ id, to }) => ({ to: to ?? view.seconds, folded: folded.has(id), selected: id === view.selected });
    return { ...page, rows: page.rows.map((row) => ({ ...row, ...state(row) })) };
  }

  function drawFilters() {
    const button = ([only, label]) =>
      h("button", { "aria-pressed": String(only === view.only), onclick: () => narrow({ only }) }, label);
    render(filters, Object.entries(FILTERS).map(button));
  }

  function narrow(changes) {
    Object.assign(view, changes);
    drawFilters();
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
    if (row.kind === "retired" || (row.group && event.target.closest(".fold"))) fold(row, !row.folded);
    else go({ step: row.id });
  }

  function refresh(latest) {
    view.seconds = (latest.ended ?? now()) - latest.began;
    view.selected = Number(route().query.step);
    // While it runs the axis grows in leaps, as each one moves every bar.
    const width = latest.ended
      ? Math.max(view.seconds, 0.001)
      : (LEAPS.find((leap) => leap > view.seconds) ?? view.seconds);
    list.element.style.setProperty("--seconds", width);
    render(axis, h("span", "0"), h("span", duration(width / 2)), h("span", duration(width)));
    return list.refresh();
  }

  drawFilters();
  const finder = live && searchBox("Find a step", (event) => narrow({ search: event.target.value.trim() }));
  return { element: [h(".toolbar", filters, finder, axis), empty, list.element], refresh };
}

function draw(row) {
  const place = { role: "treeitem", "aria-level": row.depth + 1, "aria-expanded": row.group && String(!row.folded) };
  const state = { "aria-selected": String(row.selected), "data-status": row.status, "data-kind": row.kind };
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
      row.worker && h("span.tag", `on ${row.worker}`),
      h("span.facts", dotted(row.progress?.map(number).join("/"), row.doing || (!row.worker && row.facts))),
    ),
    h(".figure.cost", cost(row.usd, row.tokens)),
    h(".figure", !TIMELESS.has(row.status) && duration(row.to - row.from)),
    h(".track", h("i", { "--from": row.from, "--to": row.to })),
  );
}
