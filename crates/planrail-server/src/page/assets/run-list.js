// A list of links to runs.

import { h, reconcileChildren, renderIfChanged, renderStateIcon } from "./dom.js";
import { formatCount, formatDateTime, formatDuration, getDisplayState, getRunTitle } from "./format.js";

export class RunList {
  /** @type {Map<string, HTMLElement>} */
  #links = new Map();
  #isDetailed;
  element = h("div", { class: "runs" });

  /** @param {{isDetailed: boolean}} options */
  constructor({ isDetailed }) {
    this.#isDetailed = isDetailed;
  }

  /** @param {RunSummary[]} summaries */
  update(summaries) {
    this.#links = new Map(summaries.map((summary) => [summary.run, this.#renderLink(summary)]));
    reconcileChildren(this.element, [...this.#links.values()]);
  }

  /** @param {RunSummary} summary */
  #renderLink(summary) {
    const { run, goal, plan_name, requester, preview, status, started, usage, seconds } = summary;
    const link = this.#links.get(run) ?? h("a", { href: `#/runs/${run}` });
    const metrics =
      status === "running"
        ? [getDisplayState(summary)]
        : [formatCount(usage.tool_calls, "call"), this.#isDetailed && formatDuration(seconds)];
    const labels = [started && formatDateTime(started), goal && plan_name, ...metrics];
    const result = preview && status === "waiting" ? `Waiting: ${preview}` : preview;
    renderIfChanged(link, summary, () => [
      renderStateIcon(getDisplayState(summary)),
      h("bdi", {}, getRunTitle(summary, result)),
      this.#isDetailed && (goal || plan_name) && result && h("small", { dir: "auto" }, result),
      h("small", {}, [...labels, ...(this.#isDetailed ? [requester, run] : [])].filter(Boolean).join(" · ")),
    ]);
    return link;
  }
}
