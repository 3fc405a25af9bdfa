// Keeps a run's view up to date. Events only signal when to fetch the report, so the page has no copy of the run's logic.

import { ApiError, createActionSender, streamEvents, getJson, parseMarkdown, poll } from "./api.js";
import { setChildren, h, getErrorMessage, renderInlineCode } from "./dom.js";
import { RunView } from "./run.js";

/** Milliseconds between reports when no event arrives. A run that another process drives sends no notices here. */
const [RUNNING_POLL_INTERVAL, IDLE_POLL_INTERVAL] = [1000, 10_000];

/**
 * @param {string} run
 * @param {AbortSignal} signal
 */
export function renderLiveRun(run, signal) {
  const [element, path] = [h("div", { class: "frame" }), `runs/${encodeURIComponent(run)}`];
  /** @type {RunView | undefined} */
  let view;
  /** @type {AbortController | undefined} */
  let subscription;
  let [isFinished, pollInterval] = [false, RUNNING_POLL_INTERVAL];

  /** @type {ModelCallReport["request"][]} Most of a report's size, so they are fetched only on demand. */
  let modelRequests = [];
  let needsTranscript = false;
  const loadTranscript = () => {
    [needsTranscript, isFinished] = [true, false];
    wake();
  };

  let [draft, parsedDraft] = ["", ""];
  const renderDraft = async () => {
    const text = draft;
    if (!view || text === parsedDraft) return;
    try {
      const tokens = await parseMarkdown(text, signal);
      view?.updateDraft(tokens);
      parsedDraft = text;
    } catch {
      // The next call tries again, and the report has the complete answer.
    }
  };
  const wakeDraft = poll(renderDraft, () => RUNNING_POLL_INTERVAL, signal);

  const subscribe = async () => {
    subscription = new AbortController();
    let hasMissedNotices = false;
    draft = "";
    try {
      for await (const batch of streamEvents(
        `${path}/events`,
        AbortSignal.any([signal, subscription.signal]),
      )) {
        for (const { type, text, count } of batch) {
          if (type === "answer_restarted") draft = "";
          if (type === "answer_text") draft += hasMissedNotices ? `…${text}` : text;
          hasMissedNotices = count !== undefined;
        }
        wakeDraft();
        if (batch.some((event) => event.type !== "answer_text")) wake();
      }
    } catch {
      // The next refresh subscribes again, and the sidebar reports an unreachable server.
      pollInterval = RUNNING_POLL_INTERVAL;
    }
    subscription = undefined;
  };

  const refresh = async () => {
    if (isFinished) return;
    const hasTranscript = needsTranscript;
    try {
      /** @type {RunReport} */
      const report = await getJson(`${path}/report?quoted=true&transcript=${hasTranscript}`, signal);
      if (hasTranscript)
        [modelRequests, needsTranscript] = [report.model_calls.map((call) => call.request), false];
      report.model_calls.forEach((call, index) => (call.request = modelRequests[index]));
      if (view) view.update(report);
      else
        setChildren(
          element,
          (view = new RunView(report, createActionSender(run), signal, loadTranscript)).element,
        );
      const { status } = report.outcome;
      // A failed run can still be resumed.
      isFinished = status === "done" && !needsTranscript;
      pollInterval = status === "running" ? RUNNING_POLL_INTERVAL : IDLE_POLL_INTERVAL;
      // A browser limits its connections per host, so a hidden tab releases its own.
      if (document.hidden) subscription?.abort();
      else if (!isFinished && status !== "failed" && !subscription) subscribe();
    } catch (error) {
      if (!view || error instanceof ApiError)
        setChildren(element, h("p", { class: "empty" }, renderInlineCode(getErrorMessage(error))));
      if (error instanceof ApiError) [view, isFinished] = [undefined, true];
    }
  };

  const wake = poll(refresh, () => pollInterval, signal);
  return element;
}
