// The server. An exported file has exported.js in this module's place.

export const live = true;

const token = new URLSearchParams(location.search).get("token") ?? "";
const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };

/** Throws an error with the server's `code` if it refuses, and with the code `offline` if it cannot be reached. */
export async function request(path, query = {}, options = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const response = await fetch(`/api/${path}?${new URLSearchParams(given)}`, { headers, ...options }).catch(offline);
  if (response.ok) return response;
  const unexplained = { error: `The server answered ${response.status}. Its terminal may say why.`, code: "server" };
  const { error, code } = await response.json().catch(() => unexplained);
  throw Object.assign(new Error(error), { code });
}

export async function get(path, query) {
  return (await request(path, query)).json().catch(offline);
}

export async function post(path, body = {}) {
  return (await request(path, {}, { method: "POST", body: JSON.stringify(body) })).json().catch(offline);
}

function offline() {
  throw Object.assign(new Error("The dashboard cannot be reached. Start it again with `segue ui`."), {
    code: "offline",
  });
}
