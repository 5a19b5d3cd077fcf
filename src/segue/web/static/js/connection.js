// Holds the stream of server-sent events open. EventSource cannot send the token in a header, so it is read by hand.

import { request } from "./api.js";

const SILENCE_MS = 6000;
const RETRY_MS = 700;
const BACKGROUND_MS = 3000;

/**
 * @param {string | undefined} run The run to hear of, or else all of them.
 * @param {(message: {waiting: number}) => void} onMessage For each change, and each heartbeat.
 * @param {(health: "live" | "lost" | "refused") => void} onHealth
 * @returns {() => void} Closes it.
 */
export function connect(run, onMessage, onHealth) {
  const closed = new AbortController();
  (async () => {
    while (!closed.signal.aborted) {
      try {
        for await (const message of messages(run, closed.signal)) {
          onHealth("live");
          onMessage(message);
          // A browser gives a server six connections, so tabs in the background only look in now and then.
          if (document.hidden) break;
        }
      } catch (error) {
        if (!closed.signal.aborted) onHealth(error.code === "token" ? "refused" : "lost");
      }
      await pause();
    }
  })();
  return () => closed.abort();
}

async function* messages(run, closed) {
  const ended = new AbortController();
  const watch = () => setTimeout(() => ended.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const response = await request("stream", { run }, { signal: AbortSignal.any([closed, ended.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unread = ""; ;) {
      const { value, done } = await reader.read();
      if (done) throw new Error("The server closed the stream.");
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = (unread + value).split("\n");
      unread = lines.pop();
      const latest = lines.findLast((line) => line.startsWith("data: "));
      if (latest) yield JSON.parse(latest.slice("data: ".length));
    }
  } finally {
    clearTimeout(watchdog);
    ended.abort();
  }
}

function pause() {
  return new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? BACKGROUND_MS : RETRY_MS);
    document.onvisibilitychange = resolve;
  });
}
