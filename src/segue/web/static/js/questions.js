// What a run asks. Its questions make one form. Each approval stands apart, and takes a click of its own.

import { live, post } from "./api.js";
import { diff } from "./diff.js";
import { fill, h, render } from "./dom.js";
import { field } from "./fields.js";
import { capital, clock, count, unmasked } from "./format.js";
import { icon } from "./icons.js";
import { plan } from "./resume.js";
import { go } from "./route.js";
import { acting, toast, withCode } from "./widgets.js";

/** An approval may appear just where the last one was, and a double click must not grant it unread. */
const SETTLING_MS = 500;
const VERDICTS = {
  true: "Yes",
  false: "No",
  once: "Allow once",
  "for this run": "Allow for this run",
  no: "Refuse",
};

export function questionsPart() {
  /** By the question's id and text. A question is drawn once, so that a refresh never disturbs what is being typed. */
  const open = new Map();
  const [approvals, fields, title, send] = [
    h(".stack"),
    h(".questions"),
    h("h2"),
    h("button.primary", { disabled: !live }),
  ];
  const form = h("form.card.asking", { onsubmit: acting(submit) }, heading(title), fields, h("footer", send));
  const element = h("section.stack", { "aria-label": "Questions" }, approvals, form);
  let run;
  let answeredIn = null;

  function refresh(latest) {
    run = latest;
    const asked = new Map(run.questions.map((question) => [`${question.question_id} ${question.text}`, question]));
    for (const [key, part] of open) {
      if (asked.has(key)) continue;
      if (!part.sent && part.element.dataset.touched)
        toast("That question was answered elsewhere, or is closed.", "partial");
      part.element.remove();
      open.delete(key);
    }
    for (const [key, question] of asked) {
      if (open.has(key)) continue;
      const part = isApproval(question) ? approval(question, answer) : ordinary(question);
      (part.value ? fields : approvals).append(part.element);
      open.set(key, part);
      answeredIn = null;
    }
    const several = fields.childElementCount > 1;
    render(title, several ? `${count(fields.childElementCount, "question")} for you` : "A question for you");
    render(send, run.status === "waiting" ? "Answer and resume" : several ? "Send answers" : "Send answer");
    form.hidden = !fields.firstChild;
    approvals.hidden = !approvals.firstChild;
    element.hidden = !open.size;
    resumeIfAnswered();
  }

  function submit() {
    return answer([...open.values()].filter((part) => part.value && !part.sent).map((part) => [part, part.value()]));
  }

  async function answer(given) {
    const { attempts } = run;
    for (const [part, value] of given) {
      part.sent = true;
      fill(part.error);
      try {
        await post(`runs/${run.id}/answer`, { question: part.id, value });
        answeredIn = attempts;
      } catch (error) {
        part.sent = error.code === "already_answered";
        if (part.sent) toast(error.message, "partial");
        else fill(part.error, withCode(error.message));
      }
    }
  }

  /** A run that had given up waiting goes on once it has its answers, be that at once or when its other branches end. */
  function resumeIfAnswered() {
    if (run.status !== "waiting" || open.size || run.ending?.consent || answeredIn !== run.attempts) return;
    answeredIn = null;
    post(`runs/${run.id}/resume`, { flags: {} }).catch((error) => toast(error.message, "failed"));
  }

  return { element, refresh };
}

function isApproval({ personal, schema }) {
  return personal && (schema.enum || schema.type === "boolean");
}

function ordinary(question) {
  const [first, ...rest] = unmasked(question.text).split("\n");
  const { element: control, value } = field(question.schema, { label: first, initial: question.default });
  const error = h("p.error", { role: "alert" });
  const element = h(
    "fieldset.stack",
    { disabled: !live, oninput: () => (element.dataset.touched = "yes") },
    h("legend", first),
    rest.length > 0 && h("p.context", rest.join("\n").trim()),
    question.patch && diff(question.patch),
    control,
    asker(question),
    deadline(question),
    error,
  );
  return { id: question.question_id, element, value, error };
}

function approval(question, answer) {
  const [first, ...rest] = unmasked(question.text).split("\n");
  const error = h("p.error", { role: "alert" });
  const verdicts = question.patch || question.plan ? { ...VERDICTS, true: "Approve", false: "Decline" } : VERDICTS;
  const button = (value, at) =>
    h(
      at ? "button" : "button.primary",
      { disabled: true, onclick: acting(() => answer([[part, value]])) },
      verdicts[value] ?? capital(`${value}`),
    );
  const buttons = (question.schema.enum ?? [true, false]).map(button);
  setTimeout(() => buttons.forEach((each) => (each.disabled = !live)), SETTLING_MS);
  const shown = [
    rest.length > 0 && h(question.patch ? "p.context" : "pre", rest.join("\n").trim()),
    question.plan && plan(question.plan),
    question.patch && diff(question.patch),
  ];
  const element = h(
    ".card.asking",
    { role: "group", "aria-label": first },
    heading(h("h2", first), asker(question)),
    h(".stack.padded", shown, deadline(question), error),
    h("footer", buttons),
  );
  const part = { id: question.question_id, element, error };
  return part;
}

function heading(...content) {
  return h("header", { "data-tone": "yellow" }, icon("waiting"), content);
}

function asker({ turn }) {
  return turn && h("button.link", { type: "button", onclick: () => go({ step: turn.id }) }, `From: ${turn.name}`);
}

function deadline(question) {
  const outcome =
    "default" in question ? `the answer will be ${JSON.stringify(question.default)}` : "the question times out";
  return question.deadline && h("p.subtle", `At ${clock(question.deadline)} ${outcome}.`);
}
