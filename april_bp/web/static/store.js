// All runs' summaries, kept current by the server's events.

import { REFUSED, UNREACHABLE, address, get } from "./api.js";

const RETRY_MILLISECONDS = 1500;
const changes = new EventTarget();
let source, retry;
let hasRuns = false;

/** By folder. A run that changes is replaced by a new object. */
export const runs = new Map();

export const isActive = (run) => ["queued", "starting", "running"].includes(run.state);

/** Call `listener` as soon as the runs are known, and at each change until `signal` aborts. */
export function follow(listener, signal) {
  changes.addEventListener("change", listener, { signal });
  if (hasRuns && !signal.aborted) listener();
}

/** A hidden tab lets go: a browser has few connections to a host, and nobody is watching. */
export function connect(showTrouble) {
  source?.close();
  clearTimeout(retry);
  document.onvisibilitychange = () => connect(showTrouble);
  if (document.hidden && hasRuns) return;
  source = new EventSource(address("events"));
  source.addEventListener("changed", take);
  source.addEventListener("all", (event) => {
    showTrouble("");
    runs.clear();
    take(event);
  });
  source.onerror = async () => {
    source.close();
    retry = setTimeout(connect, RETRY_MILLISECONDS, showTrouble);
    const isRefused = await get("about").catch((problem) => problem.message === REFUSED);
    showTrouble(isRefused === true ? REFUSED : `${UNREACHABLE} Trying again…`);
  };
}

function take(event) {
  for (const [name, run] of Object.entries(JSON.parse(event.data))) {
    if (run) runs.set(name, { ...run, name });
    else runs.delete(name);
  }
  hasRuns = true;
  changes.dispatchEvent(new Event("change"));
}
