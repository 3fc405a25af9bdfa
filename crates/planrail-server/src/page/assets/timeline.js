// The timeline: a bar for each call, under a chart of how many were in flight.

import { setChildren, h, renderIfChanged, renderStateIcon, svg } from "./dom.js";
import { formatCount, formatDuration, formatNumber } from "./format.js";
import { formatArgumentPreview } from "./syntax.js";
import { VirtualList } from "./virtual-list.js";
import { getEndTime, isTaskSelected, toSelection } from "./tasks.js";

/** @import { Task } from "./tasks.js" */

const CHART_COLUMNS = 1000;

export class Timeline {
  /** @type {Task[]} */
  #tasks = [];
  /** @type {[number, number][]} */
  #concurrency = [];
  /** @type {RunSelection | null} */
  #selection = null;
  #elapsedSeconds = 0;
  /** The duration of the full width, in seconds. */
  #axisSeconds = 1;
  #callCountLabel = h("span", { class: "muted" });
  #filter = h("input", { type: "search", placeholder: "Filter calls", "aria-label": "Filter calls" });
  #axis = h("div", { class: "axis" });
  #concurrencyPath = svg("path");
  #list;

  /** @param {(selection: RunSelection) => void} onSelect */
  constructor(onSelect) {
    this.#list = new VirtualList(
      "Calls",
      (/** @type {Task} */ task) => this.#renderRow(task),
      (task) => onSelect(toSelection(task)),
    );
    this.#filter.addEventListener("input", () => this.#applyFilter());
    const legend = ["model", "read", "write"].map((kind) => h("span", { class: `key ${kind}` }, kind));
    const chart = svg(
      "svg",
      { viewBox: `0 0 ${CHART_COLUMNS} 1`, preserveAspectRatio: "none" },
      this.#concurrencyPath,
    );
    this.element = h(
      "section",
      { class: "panel timeline", "aria-label": "Timeline" },
      h(
        "header",
        {},
        h("h2", {}, "Timeline"),
        this.#callCountLabel,
        h("span", { class: "legend" }, legend),
        this.#filter,
      ),
      h(
        "div",
        { class: "overview", "aria-hidden": "true" },
        h("span", { class: "muted" }, "Calls in flight"),
        h("div", { class: "track" }, chart, this.#axis),
      ),
      this.#list.element,
    );
  }

  /**
   * @param {Task[]} tasks
   * @param {[number, number][]} concurrency
   */
  update(tasks, concurrency) {
    [this.#tasks, this.#concurrency] = [tasks, concurrency];
    this.#applyFilter();
  }

  /** @param {RunSelection | null} selection */
  setSelection(selection) {
    this.#selection = selection;
    this.#list.scrollToMatch((task) => isTaskSelected(task, selection));
  }

  /**
   * @param {number} now
   * @param {boolean} isLive If true, the axis is rounded up to the next tick, so that it rescales less often.
   */
  setTime(now, isLive) {
    const step = computeTickStep(Math.max(now, isLive ? 1 : 1e-3));
    this.#elapsedSeconds = now;
    this.#axisSeconds = isLive ? Math.max(1, (Math.floor(now / step) + 1) * step) : Math.max(now, 1e-3);
    const ticks = Array.from(
      { length: Math.ceil(this.#axisSeconds / step - 0.3) },
      (_, index) => index * step,
    );
    this.element.style.setProperty("--tick", this.#toPercent(step));
    renderIfChanged(this.#axis, [step, this.#axisSeconds], () =>
      ticks.map((time) =>
        h("span", { style: { left: this.#toPercent(time) } }, time ? formatDuration(time) : "0"),
      ),
    );
    this.#concurrencyPath.setAttribute("d", buildAreaPath(this.#concurrency, now, this.#axisSeconds));
    this.#list.draw();
  }

  #applyFilter() {
    const terms = this.#filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    /** @param {Task} task */
    const matches = ({ name, state, call }) => {
      const text = [call?.tool ?? name, state, call?.args, call?.result, call?.error].join(" ").toLowerCase();
      return terms.every((term) => text.includes(term));
    };
    const matchingTasks = terms.length ? this.#tasks.filter(matches) : this.#tasks;
    setChildren(
      this.#callCountLabel,
      terms.length > 0 && `${formatNumber(matchingTasks.length)} of `,
      formatCount(this.#tasks.length, "call"),
    );
    this.#list.update(matchingTasks);
  }

  /** @param {number} seconds */
  #toPercent(seconds) {
    return `${Math.min(100, (100 * seconds) / this.#axisSeconds)}%`;
  }

  /** @param {Task} task */
  #renderRow(task) {
    const { name, state, started, call, model } = task;
    const end = getEndTime(task, this.#elapsedSeconds);
    const seconds = end - (started ?? end);
    const style = { left: this.#toPercent(end - seconds), width: this.#toPercent(seconds) };
    const kind = model ? "model" : call?.write ? "write" : "read";
    const tokenLabel = model?.ended != null && formatCount(model.tokens.input + model.tokens.output, "token");
    const hasDuration = started !== null && (task.ended !== null || state === "running");
    return h(
      "div",
      { class: `row ${kind}`, "aria-selected": String(isTaskSelected(task, this.#selection)) },
      h(
        "span",
        { class: "label" },
        renderStateIcon(state),
        h("b", {}, name),
        h("bdi", {}, call ? formatArgumentPreview(call.args) : tokenLabel),
      ),
      h(
        "span",
        { class: "track" },
        h("span", { class: hasDuration ? "bar" : "bar point", "data-state": state, style }),
      ),
      h("span", { class: "time" }, hasDuration ? formatDuration(seconds) : state),
    );
  }
}

/**
 * Returns a round tick interval that divides an axis of `seconds` into at most 6 parts.
 * @param {number} seconds
 */
function computeTickStep(seconds) {
  const unit = seconds > 300 ? 60 : 1;
  const power = unit * 10 ** Math.floor(Math.log10(seconds / unit / 6));
  return power * ([1, 2, 5].find((factor) => factor * power * 6 >= seconds) ?? 10);
}

/**
 * Each column shows the maximum within its interval, so that short bursts stay visible.
 * @param {[number, number][]} concurrency
 * @param {number} now
 * @param {number} axisSeconds
 */
function buildAreaPath(concurrency, now, axisSeconds) {
  const columns = new Float64Array(CHART_COLUMNS);
  const scale = CHART_COLUMNS / axisSeconds;
  concurrency.forEach(([startTime, callCount], index) => {
    const end = Math.min(CHART_COLUMNS, Math.min(now, concurrency[index + 1]?.[0] ?? now) * scale);
    for (let column = Math.floor(startTime * scale); column < end; column++) {
      columns[column] = Math.max(columns[column] ?? 0, callCount);
    }
  });
  const peak = Math.max(1, ...columns);
  const steps = Array.from(columns, (callCount, index) =>
    callCount === columns[index - 1] ? "" : `H${index}V${1 - callCount / peak}`,
  );
  return `M0 1${steps.join("")}H${CHART_COLUMNS}V1Z`;
}
