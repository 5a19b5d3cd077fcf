// Resumes a run, or reruns it from a step, after showing what that would drop.

import { post } from "./api.js";
import { diff } from "./diff.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { go } from "./route.js";
import { actingIn, dialog } from "./widgets.js";

const LIMITS = { usd: "dollars", tokens: "tokens", seconds: "seconds", turns: "turns" };

/** @param {object} [step] The one to run again. */
export function openResume(run, step) {
  const [preview, buttons, error] = [h(".stack"), h("footer"), h("p.error", { role: "alert" })];
  const retry = h("input", { type: "checkbox", checked: run.status === "partial" && !step });
  const measure = run.ending?.limit;
  const limit = h("input", { type: "number", min: 0, step: "any", required: true });
  const flags = () => ({ from_step: step?.step_id, retry_failed: retry.checked });

  async function look() {
    fill(preview, h("p.title.subtle", icon("spinner"), "Replaying the flow as it stands now. Nothing is changed yet."));
    fill(buttons);
    fill(error);
    retry.disabled = true;
    try {
      const found = await post(`runs/${run.id}/preview`, { flags: flags() });
      fill(preview, plan(found));
      fill(buttons, ways(found).map(button));
    } catch (failure) {
      fill(preview);
      fill(error, failure.message);
      fill(buttons, h("button", { onclick: look }, "Preview again"), button(["Resume without a preview", {}], 1));
    }
    retry.disabled = false;
  }

  function button([label, consent], at) {
    const resume = actingIn(error, async () => {
      if (measure && !limit.reportValidity()) return;
      await post(`runs/${run.id}/resume`, {
        flags: { ...flags(), ...consent, ...(measure && { [`max_${measure}`]: limit.value }) },
      });
      box.close();
      go({ attempt: null, step: null });
    });
    return h(at ? "button" : "button.primary", { onclick: resume }, label);
  }

  const settings = [
    run.status === "partial" && h("label.check", retry, "Try the failed items again"),
    measure && h("label.field", `It reached its limit. A new one, in ${LIMITS[measure]} over all attempts`, limit),
  ];
  const box = dialog(
    step ? `Rerun from ${step.name}` : `Resume ${run.id}`,
    h(".stack", preview, settings, error, buttons),
  );
  retry.onchange = look;
  look();
}

/** Each way to go on, with the flags that consent to it. Where nothing is dropped, nothing is consented to. */
function ways({ drops, patch, conflicts, keepable }) {
  const keepDone = keepable && ["Keep finished branches", { keep_done: true }];
  const all =
    patch || conflicts.length
      ? [
          !conflicts.length && ["Undo those changes and resume", { rewind: true }],
          ["Keep the files and resume", { keep_files: true }],
          keepDone,
        ]
      : [drops ? ["Drop that work and resume", { yes: true }] : ["Resume", {}], keepDone];
  return all.filter(Boolean);
}

export function plan({ lines, patch }) {
  const line = (pieces) => [pieces.map(([text, tone]) => h("span", { "data-tone": tone }, text)), "\n"];
  return [
    h("pre.plan", lines.map(line)),
    patch && [h("h3", "Undoing it would change your checkout like this"), diff(patch)],
  ];
}
