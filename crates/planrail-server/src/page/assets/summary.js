// The header of a run: its goal, its buttons and its metrics.

import { startRun } from "./api.js";
import { createActionButton, renderBadge, createErrorBox, h, renderIfChanged } from "./dom.js";
import { formatDateTime, formatDuration, formatNumber, getDisplayState, getRunTitle } from "./format.js";
import { getPermissions } from "./permissions.js";

export class SummaryView {
  #title = h("header", { class: "title" });
  #errors = createErrorBox();
  #time = h("dd");
  #metrics = h("dl", { class: "metrics" });
  #sendAction;
  heading = h("div", { class: "heading" }, this.#title, this.#errors, this.#metrics);

  /** @param {ActionSender | null} sendAction */
  constructor(sendAction) {
    this.#sendAction = sendAction;
  }

  /**
   * @param {RunReport} report
   * @param {number} peakConcurrency The maximum number of calls in flight.
   */
  update({ outcome, interrupted, started, calls }, peakConcurrency) {
    const { run, goal, plan_name, requester, conversation, status, usage, replans, wake_time } = outcome;
    const state = getDisplayState({ status, interrupted, wake_time });
    const startTime = formatDateTime(started);
    renderIfChanged(this.#title, [state, outcome.error_kind], () => [
      h("h1", { title: goal, dir: "auto" }, getRunTitle(outcome)),
      h(
        "p",
        { class: "muted" },
        renderBadge(state),
        (goal || plan_name) && h("code", {}, run),
        [startTime, goal && plan_name, requester].map((label) => label && h("span", {}, label)),
        this.#sendAction &&
          conversation &&
          conversation !== run &&
          h("a", { href: `#/runs/${conversation}` }, "First run of the conversation"),
      ),
      h("div", { class: "buttons" }, this.#renderButtons(state, outcome, calls)),
    ]);
    const metrics = {
      Wakes: wake_time ? formatDateTime(wake_time) : undefined,
      "Tool calls": formatNumber(usage.tool_calls),
      "Most in flight": formatNumber(peakConcurrency),
      "Model calls": formatNumber(usage.model_calls),
      Replans: replans > 0 && formatNumber(replans),
      "Tokens in / out":
        usage.model_calls > 0 && `${formatNumber(usage.tokens_in)} / ${formatNumber(usage.tokens_out)}`,
      Cost: usage.cost?.toLocaleString(
        "en",
        usage.cost < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 },
      ),
    };
    renderIfChanged(this.#metrics, metrics, () => [
      h("div", {}, h("dt", {}, "Running time"), this.#time),
      Object.entries(metrics).map(
        ([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)),
      ),
    ]);
  }

  /** @param {number} seconds */
  setTime(seconds) {
    renderIfChanged(this.#time, seconds, () => formatDuration(seconds));
  }

  /**
   * @param {DisplayState} state
   * @param {Outcome} outcome
   * @param {CallReport[]} calls
   */
  #renderButtons(state, outcome, calls) {
    const { run, goal, limit, lost_model, error_kind } = outcome;
    const sendAction = this.#sendAction;
    if (!sendAction) return null;
    const resumeWithReact = () => sendAction("resume", { strategy: "react" });
    const cancel = () => confirm("Cancel this run permanently?") && sendAction("cancel");
    const hasWritten = calls.some((call) => call.write && ["done", "unknown"].includes(call.state));
    const retry = () =>
      (!hasWritten || confirm("This run has made writes. A retry is a new run, which may repeat them.")) &&
      startRun({}, `runs/${run}/retry`);
    const retryButton =
      getPermissions(outcome).canFollowUp && createActionButton("Retry", "", this.#errors, retry);
    if (state === "done") return retryButton;
    return [
      (state === "interrupted" || limit || lost_model || error_kind === "missing_secret") &&
        createActionButton("Resume", "primary", this.#errors, () => sendAction("resume")),
      state === "failed" && retryButton,
      state === "failed"
        ? goal &&
          error_kind !== "cancelled" &&
          createActionButton("Resume with ReAct", "", this.#errors, resumeWithReact)
        : createActionButton("Cancel run", "", this.#errors, cancel),
    ];
  }
}
