// Starts `segue build`.

import { post } from "./api.js";
import { h } from "./dom.js";
import { actingIn, dialog } from "./widgets.js";

export function openGoal() {
  const error = h("p.error", { role: "alert" });
  const start = actingIn(error, async () => {
    const { goal, agent, max_usd, auto } = Object.fromEntries(new FormData(form));
    const flags = { agent: agent.trim() || null, max_usd: max_usd || null, auto: Boolean(auto) };
    const { id } = await post("runs", { goal, flags });
    box.close();
    location.hash = `#/runs/${id}`;
  });
  const example = "Find and fix the serial port disconnect, and add a test for it";
  const form = h(
    "form.stack",
    { onsubmit: start },
    h(
      "label.field",
      "Goal",
      h("textarea", { name: "goal", rows: 4, required: true, autofocus: true, placeholder: example }),
    ),
    h(
      ".pair",
      h("label.field", "Agent", h("input", { name: "agent", placeholder: "Your default" })),
      h(
        "label.field",
        "Stop at, in dollars",
        h("input", { name: "max_usd", type: "number", min: 0.01, step: "any", placeholder: "Your default" }),
      ),
    ),
    h("label.check", h("input", { name: "auto", type: "checkbox" }), "Ask no questions: take the recommendations"),
    error,
    h("footer", h("p.subtle", "Your checkout changes only when you approve the diff."), h("button.primary", "Start")),
  );
  const box = dialog("New goal", form);
}
