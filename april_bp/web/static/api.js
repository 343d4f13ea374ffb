// Asks the server. A refusal becomes a Problem, with the field that it belongs beside.

export class Problem extends Error {
  constructor({ message, field = "" }) {
    super(message);
    this.field = field;
  }
}

export const UNREACHABLE = "april-bp ui does not answer. Runs go on without it.";
export const REFUSED = "april-bp ui was started again. Open the new address that it printed.";

export const address = (name, parameters = {}) => `/api/${name}?${new URLSearchParams(parameters)}`;

export async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Problem({ message: UNREACHABLE });
  });
  if (response.ok) return response;
  if (response.status === 400) throw new Problem(await response.json());
  const failure = "The server failed; its terminal shows the cause.";
  throw new Problem({ message: response.status === 403 ? REFUSED : failure });
}

export const get = async (name, parameters) => (await ask(address(name, parameters))).json();

export const post = async (name, body) =>
  (await ask(address(name), { method: "POST", body: JSON.stringify(body) })).json();

/** What the server knows of itself: its folder, tasks and limits. app.js fills it first. */
export const about = {};

/**
 * Wrap an async job so that one call runs at a time, and a call meanwhile runs it once more.
 * The job is given a function that tells whether it is about to be repeated.
 */
export function oneAtATime(job) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await job(() => isWanted);
      }
    } finally {
      isRunning = false;
    }
  };
}
