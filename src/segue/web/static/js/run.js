// One run: where it stands, what it asks, a tab of its work, and the step that is open.

import { activityTab } from "./activity.js";
import { get, live, post } from "./api.js";
import { changesTab } from "./changes.js";
import { fill, h, render } from "./dom.js";
import { capital, date, dotted } from "./format.js";
import { graphTab } from "./graph.js";
import { icon } from "./icons.js";
import { questionsPart } from "./questions.js";
import { reportTab } from "./report.js";
import { openResume } from "./resume.js";
import { go, link, route } from "./route.js";
import { stepPanel } from "./step.js";
import { ending, figures } from "./summary.js";
import { timelineTab } from "./timeline.js";
import { acting, badge } from "./widgets.js";

/** The rest of a long run is asked for only once its first rows are on the screen. */
const PAINTING_MS = 30;
const TABS = {
  timeline: { make: timelineTab, label: () => "Timeline" },
  graph: { make: graphTab, label: (run) => run.graph && (run.graph === "board" ? "Tasks" : "Graph") },
  activity: { make: activityTab, label: () => "Activity" },
  changes: { make: changesTab, label: () => "Changes" },
  report: { make: reportTab, label: (run) => (run.reports ? "Report" : run.ending?.has_result && "Result") },
};

export function runPage(id) {
  const [head, summary, tabs] = [h("header.head"), h(".summary"), h("nav.tabs", { "aria-label": "Views of the run" })];
  const work = slot(h("section.card.fills"));
  const side = slot(h("aside.card.panel", { "aria-label": "Step", tabindex: -1 }));
  const questions = questionsPart();
  const element = h(
    ".page",
    { hidden: true },
    head,
    summary,
    questions.element,
    tabs,
    h(".split", work.element, side.element),
  );
  element.onkeydown = (event) => {
    if (event.key !== "Escape") return;
    go({ step: null });
    focusWork();
  };

  function focusWork() {
    work.element.querySelector("[tabindex]")?.focus();
  }

  /** The panel's links replace or close it, which would drop the keyboard's place. */
  function showStep(step, run) {
    const hadFocus = side.element.contains(document.activeElement);
    const shown = side.show(step, stepPanel, run);
    if (hadFocus && !step) focusWork();
    else if (hadFocus && !side.element.contains(document.activeElement)) side.element.focus();
    return shown;
  }

  async function refresh(again) {
    const { tab: asked, step, attempt } = route().query;
    const run = await get(`runs/${id}`, { attempt });
    const tab = TABS[asked]?.label(run) ? asked : "timeline";
    element.hidden = false;
    render(head, heading(run));
    if (!summary.firstChild) render(summary, figures(run), ending(run));
    render(tabs, tabLinks(run, tab), attemptLinks(run));
    questions.refresh(run);
    await Promise.all([work.show(`${tab} ${run.attempt}`, TABS[tab].make, run), showStep(step, run)]);
    render(summary, figures(run), ending(run)); // With the rows, so that the browser paints once.
    if (run.loading) requestAnimationFrame(() => setTimeout(again, PAINTING_MS));
  }

  return { element, refresh, followsRuns: true };
}

/** A place for one part at a time. It is made anew when its `key` changes, and is hidden with none. */
function slot(element) {
  let shown = {};
  return {
    element,
    async show(key, make, run) {
      element.hidden = !key;
      if (key !== shown.key) {
        shown = { key, part: key && make(run, key) };
        fill(element, shown.part?.element);
      }
      await shown.part?.refresh(run);
    },
  };
}

function heading(run) {
  const about = dotted(
    run.goal ? "" : run.flow,
    run.file?.split(/[\\/]/).pop(),
    run.agent,
    `started ${date(run.created)}`,
  );
  const status = run.stopping ? badge("running", "Stopping") : badge(run.status);
  const stop = acting(() => post(`runs/${run.id}/stop`));
  const action =
    run.status === "running"
      ? h("button", { onclick: stop, disabled: run.stopping }, icon("stop"), "Stop")
      : h(
          run.status === "completed" || run.questions.length ? "button" : "button.primary",
          { onclick: () => openResume(run) },
          icon("play"),
          "Resume…",
        );
  return [
    h(".titles", h(".title", h("h1", run.id), status), h("p.subtle", typeof run.goal === "string" ? run.goal : about)),
    live && h(".actions", action),
  ];
}

function tabLinks(run, current) {
  return Object.entries(TABS).map(
    ([tab, { label }]) =>
      label(run) && h("a", { href: link({ tab }), "aria-current": tab === current && "page" }, label(run)),
  );
}

function attemptLinks({ attempt, attempts }) {
  const to = (number, label) => {
    const href = number >= 1 && number <= attempts && link({ attempt: number < attempts ? number : null, step: null });
    return h(`a.button.quiet.${label}`, { href, "aria-label": `${capital(label)} attempt` }, icon("chevron"));
  };
  return (
    attempts > 1 &&
    h(".attempts", to(attempt - 1, "previous"), `Attempt ${attempt} of ${attempts}`, to(attempt + 1, "next"))
  );
}
