// The shell: it shows the page that the address names, and refreshes it whenever the server says so.
//
// A page, and each part of one, is an object with an `element` and an async `refresh`.

import { get, live } from "./api.js";
import { connect } from "./connection.js";
import { fill, h, render, serially } from "./dom.js";
import { evalsPage } from "./evals.js";
import { capital, dotted } from "./format.js";
import { icon } from "./icons.js";
import { notesPage } from "./notes.js";
import { route } from "./route.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { themeButton } from "./theme.js";
import { notice, toasts } from "./widgets.js";

const SECTIONS = { runs: runsPage, notes: notesPage, evals: evalsPage };
const HEALTH = {
  connecting: "Connecting",
  live: "Live",
  lost: "Reconnecting",
  refused: "No access",
  exported: "Exported",
};

const [projectName, nav, light, main] = [h("span.project"), h("nav"), h("span"), h("main")];
const problem = h(".problem", { "data-tone": "yellow" });
const state = { health: live ? "connecting" : "exported", waiting: 0 };
let shown = { name: null, page: null, disconnect: null };

const refresh = serially(async () => {
  try {
    if (!projectName.textContent) projectName.textContent = (await get("project")).name;
    await shown.page.refresh(refresh);
    showProblem(null);
  } catch (error) {
    if (!error.code) throw error;
    if (error.code !== "offline") showProblem(error); // Offline, the last that was known stays in sight.
  }
});

function navigate() {
  const { section, id } = route();
  if (shown.name !== `${section}/${id}`) {
    shown.disconnect?.();
    const page = id ? runPage(id) : (SECTIONS[section] ?? runsPage)();
    shown = { name: `${section}/${id}`, page, disconnect: live ? connect(id, onMessage, onHealth) : null };
    fill(main, page.element);
    drawBar();
  }
  refresh();
}

function onMessage({ waiting }) {
  if (waiting !== state.waiting) {
    state.waiting = waiting;
    drawBar();
  }
  if (!document.hidden && (shown.page.followsRuns || main.hidden)) refresh();
}

function onHealth(health) {
  if (health === state.health) return;
  state.health = health;
  drawBar();
  if (health === "refused") refresh();
}

function drawBar() {
  const { section, id } = route();
  const tab = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === section && "page" },
      capital(name),
      name === "runs" && state.waiting > 0 && h("span.count", { title: "Runs that need you" }, state.waiting),
    );
  render(nav, live && Object.keys(SECTIONS).map(tab));
  render(light, h("span.health", { role: "status", "data-health": state.health }, HEALTH[state.health]));
  document.body.dataset.health = state.health;
  document.title = (state.waiting ? `(${state.waiting}) ` : "") + dotted(id ?? capital(section), "Segue");
}

function showProblem(error) {
  const title =
    { token: "This page needs its token", usage: "There is nothing here" }[error?.code] ?? "Something is wrong";
  const back = live && error?.code === "usage" && h("a.button", { href: "#/runs" }, "See all runs");
  render(problem, error && notice("partial", title, error.message, back));
  main.hidden = Boolean(error);
}

const brand = h("a.brand", { href: live && "#/runs" }, icon("logo"), h("span", "Segue"));
const outage = h(
  "p.outage",
  { "data-tone": "red" },
  "The dashboard is out of reach, so this may be out of date. Runs go on without it.",
);
fill(document.body, h("header.bar", brand, projectName, nav, light, themeButton()), outage, problem, main, toasts);
addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  main.querySelector("[type=search]")?.focus();
});
navigate();
