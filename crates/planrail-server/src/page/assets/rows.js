// Converts a plan to rows with a state each, and diffs the rows of two revisions.

/**
 * @typedef {object} Row
 * @property {number} revision
 * @property {number} line
 * @property {string} text
 * @property {number[]} steps
 * @property {StepState} [state]
 * @property {"added" | "dropped" | "kept"} [change]
 */

/**
 * A line with several steps shows the state that is last in this list.
 * @type {(StepState | undefined)[]}
 */
const STATE_PRIORITY = [
  "skipped",
  "replaced",
  "planned",
  "reused",
  "kept",
  "done",
  "running",
  "waiting",
  "failed",
];

/**
 * Returns a row for each line. A JSON plan may be one long line or many short ones, so it gets a row for each step.
 * @param {PlanReport} plan
 * @returns {Row[]}
 */
export function buildRows({ revision, source, steps }) {
  if (steps.length && /^\s*(\[\s*)?\{/.test(source)) {
    return steps.map(({ text, line, state }, index) => ({
      revision,
      line,
      text: text.replace(/\n\s*/g, " "),
      steps: [index],
      state,
    }));
  }
  const lines = source.trimEnd().split(/\r?\n/);
  /** @type {Row[]} */
  const rows = source.trim()
    ? lines.map((text, index) => ({ revision, line: index + 1, text, steps: [] }))
    : [];
  steps.forEach(({ line, state }, index) => {
    const row = rows[line - 1];
    row?.steps.push(index);
    if (row && STATE_PRIORITY.indexOf(state) > STATE_PRIORITY.indexOf(row.state)) row.state = state;
  });
  return rows;
}

/**
 * Returns the rows of `after`, interleaved with those that only `before` has. A replan often omits finished steps, so
 * such a row is marked `kept` and not `dropped`. Rows are matched in order, in one pass.
 * @param {Row[]} before
 * @param {Row[]} after
 * @returns {Row[]}
 */
export function diffRows(before, after) {
  /** @type {Map<string, number[]>} The indices in `before`, in descending order. */
  const indicesByText = new Map();
  for (const [index, { text }] of [...before.entries()].reverse()) {
    indicesByText
      .set(text, indicesByText.get(text) ?? [])
      .get(text)
      ?.push(index);
  }
  /** @type {Row[][]} */
  const hunks = [];
  /** @type {Row[]} */
  let added = [];
  let nextIndex = 0;
  /** @param {number} end */
  const flushUntil = (end) => {
    const removed = before.slice(nextIndex, end).filter((row) => row.text.trim());
    const isKept = (/** @type {Row} */ row) => row.state === "kept" || row.state === "reused";
    hunks.push(
      removed.map((row) => ({ ...row, change: isKept(row) ? "kept" : "dropped" })),
      added,
    );
    [added, nextIndex] = [[], end + 1];
  };
  for (const row of after) {
    const candidates = row.text.trim() ? (indicesByText.get(row.text) ?? []) : [];
    let match = candidates.pop();
    while (match !== undefined && match < nextIndex) match = candidates.pop();
    if (match === undefined) {
      added.push(row.text.trim() ? { ...row, change: "added" } : row);
    } else {
      flushUntil(match);
      hunks.push([row]);
    }
  }
  flushUntil(before.length);
  return hunks.flat();
}
