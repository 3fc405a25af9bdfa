// A common representation of tool calls and model calls, for the timeline.

import { getShortName } from "./format.js";

/**
 * @typedef {object} Task
 * @property {string} key
 * @property {string} name
 * @property {DisplayState} state
 * @property {number | null} started
 * @property {number | null} ended
 * @property {CallReport} [call]
 * @property {ModelCallReport} [model]
 */

/**
 * Returns the tasks by start time. One that never started is sorted by its end time, or last.
 * @param {RunReport} report
 * @returns {Task[]}
 */
export function buildTasks(report) {
  const isRunning = report.outcome.status === "running";
  const isInterrupted = report.interrupted && !report.outcome.wake_time;
  /** @param {DisplayState} state */
  const adjustState = (state) => (state === "running" && isInterrupted ? "interrupted" : state);
  // A request that was sent again after a resume has the same id.
  const latestById = new Map(report.model_calls.map((model) => [model.id, model]));
  const models = report.model_calls.map((model, index) => {
    const isAbandoned = !isRunning || latestById.get(model.id) !== model;
    const pendingState = isAbandoned ? "skipped" : "running";
    const state = adjustState(model.error ? "failed" : model.ended !== null ? "done" : pendingState);
    return {
      key: `model ${index}`,
      name: model.role,
      state,
      started: model.started,
      ended: model.ended,
      model,
    };
  });
  const calls = report.calls.map((call) => {
    const { id, tool, started, ended } = call;
    const state = adjustState(call.queued ? "queued" : call.state);
    return { key: `call ${id}`, name: getShortName(tool), state, started, ended, call };
  });
  /** @param {Task} task */
  const getSortKey = (task) => task.started ?? task.ended ?? Number.MAX_VALUE;
  return [...models, ...calls].sort((left, right) => getSortKey(left) - getSortKey(right));
}

/**
 * @param {Task} task
 * @param {number} now
 */
export function getEndTime(task, now) {
  return task.ended ?? (task.state === "running" ? now : (task.started ?? now));
}

/**
 * Returns `[time, count]` for each change in the number of calls in flight.
 * A call that ends as another starts does not overlap it.
 * @param {Task[]} tasks
 * @returns {[number, number][]}
 */
export function computeConcurrency(tasks) {
  /** @type {Map<number, number>} */
  const changes = new Map();
  for (const task of tasks) {
    if (!task.call || task.call.wake_time || task.started === null) continue;
    const ended = getEndTime(task, Infinity);
    changes.set(task.started, (changes.get(task.started) ?? 0) + 1);
    changes.set(ended, (changes.get(ended) ?? 0) - 1);
  }
  let level = 0;
  return [...changes]
    .sort(([left], [right]) => left - right)
    .map(([time, change]) => [time, (level += change)]);
}

/**
 * @param {Task} task
 * @param {RunSelection | null} selection
 */
export function isTaskSelected({ key, call }, selection) {
  if (!selection || selection.task) return key === selection?.task;
  return call !== undefined && call.revision === selection.revision && call.step === selection.step;
}

/**
 * @param {Task} task
 * @returns {RunSelection}
 */
export function toSelection({ key, call }) {
  return { task: key, revision: call?.revision, step: call?.step };
}
