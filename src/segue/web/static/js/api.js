// The server. An exported file has exported.js in this module's place.

export const live = true;

let token = new URLSearchParams(location.search).get("token") ?? "";
let key = null; // For the token after a restart. It must never be sent or stored: see address.py.
addEventListener("popstate", showToken);

/** Throws an error with the server's `code` if it refuses, and with the code `offline` if it cannot be reached. */
export async function request(path, query = {}, options = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const send = () => {
    const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
    return fetch(`/api/${path}?${new URLSearchParams(given)}`, { headers, ...options }).catch(offline);
  };
  let response = await send();
  if (response.status === 401 && key) {
    await renewToken(response.headers.get("segue-salt"));
    response = await send();
  }
  key ??= response.headers.get("segue-key");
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

async function renewToken(salt) {
  const bytes = (text) => new TextEncoder().encode(text);
  const signer = await crypto.subtle.importKey("raw", bytes(key), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const signed = await crypto.subtle.sign("HMAC", signer, bytes(`${location.port || 80} ${salt}`));
  token = Array.from(new Uint8Array(signed, 0, 16), (byte) => byte.toString(16).padStart(2, "0")).join("");
  showToken();
}

/** So that a reload works, also of an earlier entry in the history. */
function showToken() {
  if (key) history.replaceState(history.state, "", `?token=${token}${location.hash}`);
}

function offline() {
  throw Object.assign(new Error("The dashboard cannot be reached. Start it again with `segue ui`."), {
    code: "offline",
  });
}
