// Places a graph's nodes in columns, each to the right of all that it needs.

export const NODE = { width: 196, height: 60, gap: 60 };
const ROW = NODE.height + 18;

/** @param {{id: string, needs: string[]}[]} nodes */
export function layOut(nodes) {
  const columns = inColumns(nodes);
  const rows = new Map();
  /** For each column, the rows that hold a node or that an arrow passes through. */
  const taken = columns.map(() => new Set());
  const columnOf = new Map(columns.flatMap((column, at) => column.map((node) => [node.id, at])));
  const reach = new Map();
  for (const node of nodes) {
    for (const need of node.needs) reach.set(need, Math.max(reach.get(need) ?? 0, columnOf.get(node.id)));
  }
  columns.forEach((column, at) => {
    for (const node of column) {
      // An arrow runs straight until its last gap, so a node takes its row up to the furthest that needs it.
      const way = taken.slice(at, Math.max(at + 1, reach.get(node.id) ?? 0));
      const above = node.needs.filter((need) => rows.has(need)).map((need) => rows.get(need));
      let row = above.length ? Math.min(...above) : 0;
      while (way.some((each) => each.has(row))) row++;
      for (const each of way) each.add(row);
      rows.set(node.id, row);
    }
  });
  const place = ({ id }) => [id, { x: columnOf.get(id) * (NODE.width + NODE.gap), y: rows.get(id) * ROW }];
  return {
    places: new Map(nodes.map(place)),
    width: columns.length * (NODE.width + NODE.gap) - NODE.gap,
    height: Math.max(...rows.values()) * ROW + NODE.height,
  };
}

function inColumns(nodes) {
  const columns = [];
  for (let left = nodes; left.length;) {
    const unplaced = new Set(left.map((node) => node.id));
    const isReady = (node) => !node.needs.some((need) => unplaced.has(need));
    columns.push(left.some(isReady) ? left.filter(isReady) : left);
    left = left.filter((node) => !columns.at(-1).includes(node));
  }
  return columns;
}
