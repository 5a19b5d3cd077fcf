// What is shown is all in the address, as in #/runs/nightly?tab=graph&step=12. So Back works, and so does a link.

/** @returns {{section: string, id: string | undefined, query: Record<string, string>}} */
export function route() {
  const [path, query] = location.hash.slice(1).split("?");
  const [, section, id] = path.split("/");
  return { section: section || "runs", id: id || undefined, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address with these changes to its query. Null takes a field out. */
export function link(changes) {
  const fields = Object.entries({ ...route().query, ...changes }).filter(([, value]) => value != null);
  return `${location.hash.split("?")[0]}?${new URLSearchParams(fields)}`.replace(/\?$/, "");
}

export function go(changes) {
  location.hash = link(changes);
}
