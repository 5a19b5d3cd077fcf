// An attempt's graphs: nodes with arrows between them, or a board if they are tasks.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { cost, dotted, duration, number } from "./format.js";
import { icon } from "./icons.js";
import { layOut, NODE } from "./layout.js";
import { link, route } from "./route.js";

const COLUMNS = {
  "To do": ["pending"],
  Working: ["running", "waiting"],
  Done: ["completed", "reused", "partial"],
};

export function graphTab() {
  const element = h(".scrolls.graphs", { tabindex: 0 });

  async function refresh({ id, attempt }) {
    const { graphs } = await get(`runs/${id}/graphs`, { attempt });
    const section = ({ name, board: isBoard, nodes, total }) => [
      graphs.length > 1 && h("h3", name),
      total > nodes.length &&
        h("p.subtle", `The first ${nodes.length} of ${number(total)} nodes. The timeline has all.`),
      isBoard ? board(nodes) : drawing(nodes),
    ];
    render(element, graphs.map(section));
  }

  return { element, refresh };
}

function board(tasks) {
  const columnOf = (task) => Object.keys(COLUMNS).find((name) => COLUMNS[name].includes(task.status)) ?? "Not done";
  const column = (name) => {
    const own = tasks.filter((task) => columnOf(task) === name);
    const cards = own.map((task) =>
      card(task, task.status === "pending" && task.needs.length > 0 && h("p.needs", `After ${task.needs.join(", ")}`)),
    );
    return (
      (name in COLUMNS || own.length > 0) &&
      h("section", { "aria-label": name }, h("h3", name, h("span", `${own.length}`)), cards)
    );
  };
  return h(".board", [...Object.keys(COLUMNS), "Not done"].map(column));
}

function drawing(nodes) {
  const { places, width, height } = layOut(nodes);
  const arrows = nodes.flatMap((node) =>
    node.needs
      .filter((need) => places.has(need))
      .map((need) => arrow(places.get(need), places.get(node.id), node.status)),
  );
  const cards = nodes.map((node) => {
    const { x, y } = places.get(node.id);
    return h(".place", { "--x": `${x}px`, "--y": `${y}px` }, card(node));
  });
  const sizes = { "--width": width, "--height": height, "--node-width": NODE.width, "--node-height": NODE.height };
  const inPixels = Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, `${size}px`]));
  return h(".drawing", inPixels, h("svg", { width, height, "aria-hidden": "true" }, arrows), cards);
}

function arrow(from, to, status) {
  const [x1, y1, x2, y2] = [from.x + NODE.width, from.y + NODE.height / 2, to.x - 2, to.y + NODE.height / 2];
  const bend = x2 - NODE.gap;
  const middle = (bend + x2) / 2;
  return h("path", {
    "data-status": status,
    d: `M${x1} ${y1}H${bend}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}m-5 -4l5 4l-5 4`,
  });
}

function card({ id, title, kind, status, row, doing, worker }, more) {
  const took = row?.to != null && status !== "reused" && status !== "skipped" && duration(row.to - row.from);
  const facts = dotted(
    kind === "task" ? id : kind,
    worker && `on ${worker}`,
    row?.facts,
    took || status,
    row && cost(row.usd, row.tokens),
  );
  return h(
    "a.node",
    {
      href: row && link({ step: row.id }),
      "data-status": status,
      "aria-current": row?.id === Number(route().query.step) && "true",
    },
    h(".title", icon(status, status), h("strong", { title }, title)),
    h("p.subtle", facts),
    doing && h("p.doing", doing),
    more,
  );
}
