// Formats numbers, durations and truncated text.

/** @param {number} value */
export function formatNumber(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function formatCount(value, noun) {
  return `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0))} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 2 : 1))} s`;
  const [minutes, remainder] = [Math.floor(seconds / 60), Math.floor(seconds % 60)];
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return `${minutes} min${remainder ? ` ${remainder} s` : ""}`;
}

/** @param {number} micros Since the Unix epoch. */
export function formatDateTime(micros) {
  return new Date(micros / 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/**
 * Formats the time since `micros`, such as "3 hours ago".
 * @param {number} micros Since the Unix epoch.
 */
export function formatAge(micros) {
  const minutes = Math.floor((Date.now() - micros / 1000) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${formatCount(minutes, "minute")} ago`;
  const hours = Math.floor(minutes / 60);
  return `${hours < 48 ? formatCount(hours, "hour") : formatCount(Math.floor(hours / 24), "day")} ago`;
}

/**
 * Returns a run's goal, or else its saved plan's name, or else `fallback`.
 * @param {{run: string, goal: string | null, plan_name?: string | null}} run
 * @param {string | null} [fallback]
 */
export function getRunTitle({ run, goal, plan_name }, fallback) {
  return truncateText(goal || plan_name || fallback || `Run ${run}`, 300);
}

/**
 * @param {string} text
 * @param {number} maxLength
 */
export function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength - 1).replace(/[\uD800-\uDBFF]$/, "")}…` : text;
}

/**
 * Returns a tool's name without the server prefix.
 * @param {string} tool
 */
export function getShortName(tool) {
  return tool.slice(tool.indexOf(".") + 1);
}

/** @param {{status: Status, interrupted: boolean, wake_time?: number | null}} run */
export function getDisplayState(run) {
  if (run.wake_time) return "sleeping";
  return run.interrupted ? "interrupted" : run.status;
}
