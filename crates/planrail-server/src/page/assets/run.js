// One run, rendered from its report. The panels share one selection.

import { Details } from "./details.js";
import { h } from "./dom.js";
import { Graph } from "./graph.js";
import { Questions } from "./questions.js";
import { ResultView } from "./result.js";
import { Source } from "./source.js";
import { SummaryView } from "./summary.js";
import { computeConcurrency, buildTasks } from "./tasks.js";
import { Timeline } from "./timeline.js";

const FRAME_INTERVAL = 50; // milliseconds

export class RunView {
  #report;
  /** @type {import("./tasks.js").Task[]} */
  #tasks = [];
  /** @type {RunSelection | null} */
  #selection = null;
  /** @type {number | undefined} The revision that the user selected. If undefined, the latest is shown. */
  #revision;
  /** The page time, in seconds, at which the running time was zero. Extrapolates the clock between reports. */
  #clockOrigin = Infinity;
  /** @type {MarkdownToken[]} */
  #draft = [];
  #summary;
  #result;
  #questions;
  #onRequestMissing;
  #timeline = new Timeline((selection) => this.#select(selection, true));
  #graph = new Graph((selection) => this.#select(selection));
  #details = new Details((selection) => this.#select(selection));
  #source = new Source(
    (selection) => this.#select(selection),
    (revision) => this.#showPlan(revision),
  );

  /**
   * @param {RunReport} report
   * @param {ActionSender | null} sendAction If null, the view is a static export.
   * @param {AbortSignal} [signal]
   * @param {() => void} [onRequestMissing] Called when the user selects a model call whose request is not loaded.
   */
  constructor(report, sendAction, signal, onRequestMissing) {
    this.#onRequestMissing = onRequestMissing;
    this.#report = report;
    this.#summary = new SummaryView(sendAction);
    this.#questions = new Questions(report.outcome, sendAction);
    this.#result = new ResultView(report.outcome);
    const plan = h("div", { class: "columns" }, this.#source.element, this.#graph.element);
    const panels = [
      this.#summary.heading,
      this.#questions.element,
      this.#result.element,
      this.#timeline.element,
      plan,
    ];
    this.element = h("div", { class: "run" }, h("div", { class: "content" }, panels), this.#details.element);
    addEventListener("keydown", (event) => event.key === "Escape" && this.#select(null), { signal });
    this.update(report);
    if (sendAction) {
      const timer = setInterval(
        () => this.#isLive() && !document.hidden && this.#updateClock(),
        FRAME_INTERVAL,
      );
      signal?.addEventListener("abort", () => clearInterval(timer));
    }
  }

  /** @param {RunReport} report */
  update(report) {
    [this.#report, this.#tasks] = [report, buildTasks(report)];
    const origin = performance.now() / 1000 - report.running_seconds;
    this.#clockOrigin = this.#isLive() ? Math.min(this.#clockOrigin, origin) : Infinity;
    const concurrency = computeConcurrency(this.#tasks);
    this.#summary.update(
      report,
      concurrency.reduce((peak, [, level]) => Math.max(peak, level), 0),
    );
    this.#result.update(report, this.#draft);
    this.#questions.update(report.outcome, report);
    this.#timeline.update(this.#tasks, concurrency);
    this.#details.update(report.plans, this.#tasks, this.#selection);
    this.#showPlan(this.#revision);
    this.#updateClock();
  }

  /** @param {MarkdownToken[]} draft */
  updateDraft(draft) {
    this.#draft = draft;
    this.#result.update(this.#report, draft);
  }

  #isLive() {
    return this.#report.outcome.status === "running" && !this.#report.interrupted;
  }

  #updateClock() {
    const now = Math.max(this.#report.outcome.seconds, performance.now() / 1000 - this.#clockOrigin);
    this.#summary.setTime(now);
    this.#timeline.setTime(now, this.#isLive());
  }

  /** @param {number | undefined} revision */
  #showPlan(revision) {
    const latest = this.#report.plans.at(-1)?.revision ?? 0;
    this.#revision = revision === latest ? undefined : revision;
    this.#source.update(this.#report.plans, revision ?? latest);
    this.#graph.update(this.#report, revision ?? latest);
  }

  /**
   * @param {RunSelection | null} selection
   * @param {boolean} [switchRevision]
   */
  #select(selection, switchRevision) {
    this.#selection = selection;
    const modelCall = this.#tasks.find((task) => task.key === selection?.task)?.model;
    if (modelCall && !modelCall.request) this.#onRequestMissing?.();
    if (switchRevision && selection?.revision && this.#report.plans.length > 1)
      this.#showPlan(selection.revision);
    this.#details.update(this.#report.plans, this.#tasks, selection);
    [this.#timeline, this.#source, this.#graph].forEach((view) => view.setSelection(selection));
  }
}
