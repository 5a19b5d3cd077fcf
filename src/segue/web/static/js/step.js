// One step in full, beside the timeline.

import { get, live, post } from "./api.js";
import { diff } from "./diff.js";
import { fill, h, render } from "./dom.js";
import { capital, clock, dollars, dotted, duration, now, number, percent, tokens } from "./format.js";
import { icon } from "./icons.js";
import { openResume } from "./resume.js";
import { link } from "./route.js";
import { acting, badge, toast, withCode } from "./widgets.js";

const KINDS = { agent: "turn", flow: "sub-flow" };
const TITLES = { text: "Agent", tool: "", passed: "Passed", failed: "Failed" };
const FATES = {
  queued: "Sent. The agent gets it after its next tool call.",
  delivered: "The agent has it.",
  missed: "The turn ended before the agent got it.",
};

export function stepPanel({ id: runId }, id) {
  const path = `runs/${runId}/steps/${encodeURIComponent(id)}`;
  const [head, about, reason, story, files] = [h("header"), h(".stack"), h(".stack"), h("ol.story"), h(".stack")];
  const inside = h("nav.inside", { "aria-label": "Its steps" });
  const body = h(".scrolls.stack", { tabindex: 0 }, about, inside, reason, story, files);
  const teller = tellForm(path);
  let seen = { seq: 0, status: null };

  async function refresh(run) {
    const step = await get(path, { after: seen.seq });
    const atEnd = seen.seq && body.scrollHeight - body.scrollTop - body.clientHeight < 24;
    const moved = step.status !== seen.status;
    seen = step;
    render(head, heading(step));
    render(about, standing(step), measures(step), rerunButton(run, step));
    render(inside, step.inside.map(stepLink));
    for (const entry of step.entries) append(story, entry);
    teller.hidden = !(live && step.kind === "agent" && ["running", "waiting"].includes(step.status));
    if (atEnd && step.entries.length) body.scrollTop = body.scrollHeight;
    if (moved && step.step_id) showChanges(step).catch(() => (seen.status = null)); // Then it is tried again.
  }

  async function showChanges(step) {
    const { rerun, patch, note } = await get(`runs/${runId}/steps/${step.step_id}/changes`);
    fill(reason, rerun && !step.reused_from && whyAgain(rerun));
    fill(files, patch && [h("h3", "Changes"), diff(patch)], note && h("p.subtle", note));
  }

  return { element: [head, body, teller], refresh };
}

function heading(step) {
  const kind = capital(KINDS[step.kind] ?? step.kind) + (step.step_id ? ` ${step.step_id}` : "");
  return [
    h(".titles", h("p.subtle", dotted(kind, step.branch, clock(step.began))), h("h2", step.name)),
    h("a.button.quiet", { href: link({ step: null }), "aria-label": "Close the step" }, icon("close")),
  ];
}

function standing(step) {
  return [
    h(".title", badge(step.status), h("span.subtle", step.facts)),
    step.reused_from && h("p.subtle", `It ran in attempt ${step.reused_from}, and cost nothing this time.`),
    step.retired && h("p.subtle", `It will not be reused. ${step.retired}.`),
    step.kind === "command" && step.doing && h("pre", step.doing),
  ];
}

function measures({ seconds, began, status, usage, focus, ...step }) {
  const used = usage ? tokens(usage) : step.tokens;
  const shown = {
    Time: (seconds !== null || status === "running") && duration(seconds ?? now() - began),
    Cost: used && dollars((usage ?? step).usd),
    Focus: focus !== null && percent(focus),
    ...(usage && used
      ? {
          "Tokens in": number(usage.input),
          "Tokens out": number(usage.output),
          Cached: number(usage.cache_read + usage.cache_write),
        }
      : { Tokens: used && number(used) }),
  };
  return h(
    "dl.measures",
    Object.entries(shown).map(([name, value]) => value && h("", h("dt", name), h("dd", value))),
  );
}

function stepLink({ id, name, status }) {
  return h("a", { href: link({ step: id }), "data-status": status }, icon(status, status), h("span", name));
}

function rerunButton(run, step) {
  const possible = live && step.step_id && run.status !== "running" && !step.retired && run.attempt === run.attempts;
  return possible && h("", h("button", { onclick: () => openResume(run, step) }, icon("reused"), "Rerun from here…"));
}

function whyAgain({ why, earlier, diff: inputs }) {
  const before = h("a", { href: link({ step: earlier }) }, "See the earlier one");
  return [h("h3", "Why it ran again"), h("p", withCode(why), " ", before), inputs && diff(inputs)];
}

function append(story, { label, text, tone }) {
  const last = story.lastChild?.dataset.label === "text" ? story.lastChild : null;
  if (last && label === "text") return last.lastChild.append(text);
  if (last && label === "answer" && last.lastChild.textContent.trim() === text.trim()) last.remove(); // It was streamed.
  const title = TITLES[label] ?? capital(label);
  story.append(h("li", { "data-label": label, "data-tone": tone }, title && h("h3", title), h("pre", text)));
}

function tellForm(path) {
  const input = h("input", { required: true, placeholder: "Tell the agent something", "aria-label": "Tell the agent" });
  const send = acting(async () => {
    const { fate } = await post(`${path}/tell`, { text: input.value });
    toast(FATES[fate], fate === "missed" ? "partial" : "completed");
    if (fate !== "missed") input.value = "";
  });
  return h("form.tell", { onsubmit: send, hidden: true }, input, h("button", "Send"));
}
