// Stands in for api.js in an exported file, and answers from the data in it.

export const live = false;

const { run, answers } = JSON.parse(document.getElementById("exported").textContent);
if (!location.hash.startsWith(`#/runs/${run}`)) location.replace(`#/runs/${run}`);

export async function get(path, query = {}) {
  const answer = answers[`${path}@${query.attempt}`] ?? answers[path];
  if (!answer) throw Object.assign(new Error(`This file holds only the run ${run}.`), { code: "usage" });
  if (answer.picked) return page(answer, query);
  return query.after ? { ...answer, entries: [] } : answer;
}

export const post = null;
export const request = null;

function page({ rows, picked }, { start, count, folded, only }) {
  const wanted = only && new Set(picked[only]);
  const closed = new Set(folded.split(",").map(Number));
  let deepest = Infinity;
  const shown = rows.filter((row) => {
    if (row.depth > deepest) return false;
    deepest = closed.has(row.id) ? row.depth : Infinity;
    return !wanted || wanted.has(row.id);
  });
  const first = start === "end" ? Math.max(0, shown.length - count) : start;
  return { start: first, total: shown.length, rows: shown.slice(first, first + count) };
}
