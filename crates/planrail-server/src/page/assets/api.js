// The API client. The token is sent in a header and never in a cookie, which rules out cross-site request forgery.

const TOKEN_KEY = "planrail-token";

/** An error response from the server, as opposed to a network error. */
export class ApiError extends Error {}

/** Dispatches `changed` after each POST, and `unauthorized` when the server rejects the token. */
export const apiEvents = new EventTarget();

/** @param {string | null} token */
export function storeToken(token) {
  if (token) localStorage.setItem(TOKEN_KEY, encodeURI(token));
  else localStorage.removeItem(TOKEN_KEY);
}

export function hasToken() {
  return localStorage.getItem(TOKEN_KEY) !== null;
}

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function sendRequest(path, init) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}` };
  const response = await fetch(`api/${path}`, { ...init, headers }).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
  throw new ApiError((await response.json()).error);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function getJson(path, signal) {
  return (await sendRequest(path, { signal })).json();
}

/**
 * @param {string} path
 * @param {object | Json} body
 * @returns {Promise<RunState>}
 */
async function postJson(path, body) {
  const json = typeof body === "string" ? body : JSON.stringify(body);
  try {
    return await (await sendRequest(path, { method: "POST", body: json })).json();
  } finally {
    // Also after an error response, which often means that the page is stale.
    apiEvents.dispatchEvent(new Event("changed"));
  }
}

/**
 * Starts a run, and navigates to it.
 * @param {object} job
 * @param {string} [path]
 */
export async function startRun(job, path = "runs") {
  location.hash = `#/runs/${(await postJson(path, job)).run}`;
}

/**
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<MarkdownToken[]>}
 */
export async function parseMarkdown(text, signal) {
  return (await sendRequest("markdown", { method: "POST", body: JSON.stringify({ text }), signal })).json();
}

/**
 * @param {string} run
 * @returns {ActionSender}
 */
export function createActionSender(run) {
  return (action, body = {}) => postJson(`runs/${encodeURIComponent(run)}/${action}`, body);
}

/**
 * Yields the data of server-sent events, one array per network chunk. `EventSource` cannot send a header.
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function* streamEvents(path, signal) {
  const reader = (await sendRequest(path, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

/**
 * Calls `task` now, after each POST, when the returned function is called, and every `getInterval()` milliseconds,
 * until `signal` aborts. Sleeps at least as long as `task` took, so a large run cannot saturate the page or server.
 * @param {() => Promise<void>} task
 * @param {() => number} getInterval
 * @param {AbortSignal} signal
 */
export function poll(task, getInterval, signal) {
  /** @type {(value?: unknown) => void} */
  let resolveWake = () => {};
  const wake = () => resolveWake();
  /** @param {number} milliseconds */
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  apiEvents.addEventListener("changed", wake, { signal });
  document.addEventListener("visibilitychange", wake, { signal });
  (async () => {
    while (!signal.aborted) {
      const [woken, startTime] = [new Promise((resolve) => (resolveWake = resolve)), performance.now()];
      await task();
      await sleep(Math.max(50, performance.now() - startTime));
      await Promise.race([woken, sleep(document.hidden ? 10_000 : getInterval())]);
    }
  })();
  return wake;
}
