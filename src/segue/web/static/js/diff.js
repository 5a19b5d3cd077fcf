// A unified diff, file by file, with line numbers.

import { h } from "./dom.js";
import { count, unmasked } from "./format.js";
import { icon } from "./icons.js";

const OPEN_LINES = 3000;
const KINDS = { "+": "added", "-": "removed" };

export function diff(patch) {
  let room = OPEN_LINES;
  const files = unmasked(patch)
    .replace(/\n$/, "")
    .split(/\n(?=diff --git )/)
    .map(parse);
  return h(
    ".diff",
    files.length > 1 && h("p.subtle", count(files.length, "file")), // The later ones may be out of sight.
    files.map((file) => draw(file, (room -= file.lines.length) > 0)),
  );
}

function parse(text) {
  const [first, ...rest] = text.split("\n");
  const [, before, after] = first.match(/^diff --git "?a\/(.*?)"? "?b\/(.*?)"?$/) ?? [];
  const lines = [];
  let [old, now] = [null, null];
  for (const line of after ? rest : [first, ...rest]) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const kind = KINDS[line[0]];
    if (hunk) {
      [old, now] = hunk.slice(1).map(Number);
      lines.push({ kind: "hunk", line });
    } else if (after && old === null) {
      if (!/^(index|---|\+\+\+) /.test(line)) lines.push({ kind: "hunk", line }); // Such as a new mode.
    } else if (old === null || line[0] === "\\") {
      lines.push({ kind: /^(---|\+\+\+) /.test(line) ? "hunk" : kind, line });
    } else {
      lines.push({ kind, line, old: kind === "added" ? "" : old++, now: kind === "removed" ? "" : now++ });
    }
  }
  return { name: before === after ? after : `${before} → ${after}`, lines };
}

/** A file that starts closed is drawn when it is opened. */
function draw({ name, lines }, open) {
  const row = ({ kind, line, old, now }) => h("", { "data-kind": kind, "data-old": old, "data-now": now }, line);
  const body = h(".lines");
  const show = () => body.firstChild || lines.forEach((line) => body.append(row(line)));
  if (open || !name) show();
  if (!name) return h(".file", body);
  const total = (kind) => lines.filter((line) => line.kind === kind).length;
  const counts = [h("ins", `+${total("added")}`), h("del", `−${total("removed")}`)];
  return h("details.file", { open, ontoggle: show }, h("summary", icon("chevron"), h("span", name), counts), body);
}
