// A JSON Schema as form controls. The server checks the answer, so these only help to give a good one.

import { h } from "./dom.js";
import { capital, unmasked } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {{element: HTMLElement, value: () => any}} Field `value` gives undefined where nothing was entered. */

const DEEPEST = 6;
const RECOMMENDED = /\s*\(recommended\)$/;
let groups = 0;

/** @returns {Field} */
export function field(given, { label, initial, required = true, root = given, depth = 0 }) {
  const schema = resolved(given, root);
  const context = { label, initial: initial ?? schema.default, required: required && !schema.nullable, root, depth };
  const made = control(schema, context);
  return schema.nullable ? { ...made, value: () => made.value() ?? null } : made;
}

function control(schema, context) {
  if (context.depth > DEEPEST) return json(context);
  if (schema.enum) return choice(schema.enum, context);
  if ("const" in schema) return choice([schema.const], context);
  if (schema.type === "boolean") return choice([true, false], context);
  if (schema.type === "string") return text(schema, context);
  if (schema.type === "integer" || schema.type === "number") return numeric(schema, context);
  if (schema.properties) return record(schema, context);
  if (!schema.items || schema.prefixItems) return json(context);
  const options = resolved(schema.items, context.root).enum;
  return options ? several(options, context) : sequence(schema, context);
}

/** Follows a reference, and takes "or null" off a type. */
function resolved(schema, root, hops = 0) {
  if (typeof schema !== "object" || hops > DEEPEST) return {};
  const { $ref, anyOf, ...rest } = schema;
  if ($ref) {
    const target = $ref
      .split("/")
      .slice(1)
      .reduce((part, name) => part?.[name], root);
    return { ...resolved(target, root, hops + 1), ...rest };
  }
  const kinds = anyOf ?? (Array.isArray(rest.type) ? rest.type.map((type) => ({ type })) : []);
  const [only, ...others] = kinds.filter((kind) => kind.type !== "null");
  return only && !others.length ? { ...rest, ...resolved(only, root, hops + 1), nullable: kinds.length > 1 } : schema;
}

function options(type, values, label, attributes) {
  const name = `group-${++groups}`;
  const inputs = values.map((value) => h("input", { type, name, ...attributes(value) }));
  const option = (value, at) => {
    const words =
      typeof value === "boolean" ? (value ? "Yes" : "No") : typeof value === "string" ? value : JSON.stringify(value);
    const tag = RECOMMENDED.test(words) && h("span.tag", "Recommended");
    return h("label.option", inputs[at], h("span", unmasked(words.replace(RECOMMENDED, ""))), tag);
  };
  const element = h(
    ".options",
    { role: type === "radio" ? "radiogroup" : "group", "aria-label": label },
    values.map(option),
  );
  return { element, chosen: () => values.filter((_, at) => inputs[at].checked) };
}

function choice(values, { label, initial, required }) {
  const first = initial ?? values.find((value) => RECOMMENDED.test(value));
  const { element, chosen } = options("radio", values, label, (value) => ({ required, checked: value === first }));
  return { element, value: () => chosen()[0] };
}

function several(values, { label, initial }) {
  const { element, chosen } = options("checkbox", values, label, (value) => ({ checked: initial?.includes(value) }));
  return { element, value: chosen };
}

function text({ format }, { label, initial, required, depth }) {
  const shared = { required, "aria-label": label };
  const element =
    depth || format
      ? h("input", { ...shared, type: format === "date" ? "date" : "text", value: initial })
      : h("textarea", { ...shared, rows: 2 }, initial);
  return { element, value: () => element.value || undefined };
}

function numeric({ type, minimum, maximum }, { label, initial, required }) {
  const limits = { step: type === "integer" ? 1 : "any", min: minimum, max: maximum };
  const element = h("input", { type: "number", required, "aria-label": label, value: initial, ...limits });
  return { element, value: () => (element.value ? Number(element.value) : undefined) };
}

function record({ properties, required = [] }, context) {
  const parts = Object.entries(properties).map(([name, schema]) => {
    const label = schema.title ?? capital(name.replaceAll("_", " "));
    const own = { label, initial: context.initial?.[name], required: context.required && required.includes(name) };
    const { element, value } = field(schema, { ...context, ...own, depth: context.depth + 1 });
    const hint = schema.description ?? (required.includes(name) ? "" : "Optional");
    return { name, value, element: h(".field", h("span", label, hint && h("span.subtle", ` ${hint}`)), element) };
  });
  const value = () => {
    const entered = parts.map((part) => [part.name, part.value()]).filter(([, each]) => each !== undefined);
    const isBlank = entered.every(([, each]) => each === null || each.length === 0);
    return isBlank && !context.required ? undefined : Object.fromEntries(entered);
  };
  return {
    element: h(
      ".stack.nested",
      parts.map((part) => part.element),
    ),
    value,
  };
}

function sequence({ items }, context) {
  const rows = new Set();
  const list = h(".stack");
  const add = (initial) => {
    const item = field(items, { ...context, initial, required: true, depth: context.depth + 1 });
    const remove = () => rows.delete(item) && row.remove();
    const row = h(
      ".item",
      item.element,
      h("button.quiet", { type: "button", "aria-label": "Remove", onclick: remove }, icon("close")),
    );
    rows.add(item);
    list.append(row);
  };
  context.initial?.forEach((each) => add(each));
  const button = h(
    "button",
    { type: "button", "aria-label": `Add to ${context.label}`, onclick: () => add() },
    icon("plus"),
    "Add",
  );
  return { element: h(".stack", list, h("", button)), value: () => [...rows].map((item) => item.value()) };
}

/** For what has no control of its own. Anything that is not JSON is sent as text. */
function json({ label, initial, required }) {
  const element = h(
    "textarea.code",
    { required, rows: 3, "aria-label": label, placeholder: "JSON" },
    JSON.stringify(initial),
  );
  const value = () => {
    try {
      return JSON.parse(element.value);
    } catch {
      return element.value || undefined;
    }
  };
  return { element, value };
}
