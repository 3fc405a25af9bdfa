// The questions of all waiting runs. A run stays in its position after it stops waiting, and shows what happened.

import { createActionSender, getJson, poll } from "./api.js";
import { createErrorBox, getErrorMessage, h, renderBadge, renderIfChanged, setChildren } from "./dom.js";
import { formatDateTime, getDisplayState, getRunTitle, truncateText } from "./format.js";
import { lockShiftedElements } from "./layout-shift.js";
import { Questions } from "./questions.js";

const INBOX_PAGE_SIZE = 20;
/** Bounds the requests of a page that stays open while runs keep arriving. */
const MAX_UNFINISHED_GROUPS = 2 * INBOX_PAGE_SIZE;

/**
 * @param {string | null} before The id of the last run on the previous page.
 * @param {AbortSignal} signal
 */
export function renderInbox(before, signal) {
  /** @type {Map<string, InboxGroup>} */
  const groups = new Map();
  const [container, errors, hint] = [
    h("div", { class: "groups" }),
    createErrorBox(),
    h("p", { class: "empty" }),
  ];
  const pageLinks = h("div", { class: "buttons" });
  const clearFinished = () => {
    for (const [run, group] of groups) if (group.hasEnded && groups.delete(run)) group.element.remove();
    wake();
  };
  const clearButton = h("button", { hidden: true, onclick: clearFinished }, "Clear finished runs");

  const refresh = async () => {
    const query = new URLSearchParams({
      quoted: "true",
      limit: `${INBOX_PAGE_SIZE + 1}`,
      ...(before && { before }),
    });
    /** @type {RunState[]} */
    const waitingRuns = await getJson(`inbox?${query}`, signal);
    const listed = new Map(waitingRuns.slice(0, INBOX_PAGE_SIZE).map((outcome) => [outcome.run, outcome]));
    const countUnfinished = () => [...groups.values()].filter((group) => !group.hasEnded).length;
    // A new run is appended, so that nothing moves under the user's pointer.
    for (const [run, outcome] of listed) {
      if (!groups.has(run) && countUnfinished() < MAX_UNFINISHED_GROUPS)
        groups.set(run, new InboxGroup(outcome));
    }
    await Promise.all([...groups].map(([run, group]) => group.load(listed.get(run), signal)));
    const elements = [...groups.values()].map((group) => group.element);
    container.append(...elements.filter((element) => !element.parentElement));
    lockShiftedElements(elements, () => groups.forEach((group) => group.render()));

    const hasNewerRuns = before || [...listed.keys()].some((run) => !groups.has(run));
    const nextCursor = waitingRuns.length > INBOX_PAGE_SIZE && [...listed.keys()].at(-1);
    renderIfChanged(pageLinks, [hasNewerRuns, nextCursor], () => [
      hasNewerRuns && h("a", { class: "button", href: `#/inbox?time=${Date.now()}` }, "Newest"),
      nextCursor && h("a", { class: "button", href: `#/inbox?before=${nextCursor}` }, "Older"),
    ]);
    clearButton.hidden = countUnfinished() === groups.size;
    setChildren(
      hint,
      !countUnfinished() && (before ? "No older run is waiting." : "Nothing is waiting for you."),
    );
  };
  const wake = poll(
    () =>
      refresh().then(
        () => setChildren(errors),
        (error) => setChildren(errors, getErrorMessage(error)),
      ),
    () => ([...groups.values()].some((group) => group.isRunning) ? 300 : 2000),
    signal,
  );
  const header = h("header", { class: "page-title" }, h("h1", {}, "Inbox"), clearButton);
  return h("div", { class: "content narrow" }, header, container, hint, pageLinks, errors);
}

class InboxGroup {
  /** @type {RunState} */
  #state;
  /** @type {RunReport | undefined} */
  #report;
  /** The state that `#report` was fetched for, as JSON. */
  #reportKey = "";
  #loadError = "";
  #questions;
  #header = h("header");
  #result = h("div", { class: "outcome" });

  /** @param {RunState} state */
  constructor(state) {
    this.#state = state;
    this.#questions = new Questions(state, createActionSender(state.run), { keepsHeight: true });
    this.#questions.element.append(this.#result);
    this.element = h("section", {}, this.#header, this.#questions.element);
  }

  get hasEnded() {
    return this.#state.status === "done" || this.#state.status === "failed";
  }

  get isRunning() {
    return getDisplayState(this.#state) === "running";
  }

  /**
   * Fetches the run's report if the cards need it, and the run has changed.
   * @param {RunState | undefined} listedState Undefined if the run is not on the inbox's current page.
   * @param {AbortSignal} signal
   */
  async load(listedState, signal) {
    if (!listedState && this.hasEnded) return;
    if (listedState && !this.#report && !this.#questions.needsReport(listedState))
      return void (this.#state = listedState);
    try {
      const path = `runs/${this.#state.run}`;
      const key = JSON.stringify(listedState ?? (await getJson(path, signal)));
      if (key !== this.#reportKey || this.isRunning) {
        /** @type {RunReport} */
        const report = await getJson(`${path}/report?quoted=true&transcript=false`, signal);
        this.#state = { ...report.outcome, interrupted: report.interrupted };
        [this.#report, this.#reportKey] = [report, key];
      }
      this.#loadError = "";
    } catch (error) {
      this.#loadError = `This may be out of date: ${getErrorMessage(error)}`;
    }
  }

  render() {
    const { run, requester, started, answer, error } = this.#state;
    const state = getDisplayState(this.#state);
    renderIfChanged(this.#header, state, () => [
      h("h2", { dir: "auto" }, h("a", { href: `#/runs/${run}` }, getRunTitle(this.#state))),
      h(
        "p",
        { class: "muted" },
        renderBadge(state),
        started && formatDateTime(started),
        requester && ` · ${requester}`,
      ),
    ]);
    this.#questions.update(this.#state, this.#report);
    const text = error ?? answer;
    renderIfChanged(this.#result, [text, this.#loadError], () => [
      text &&
        h("p", { class: "muted" }, error ? "Error: " : "Answer: ", h("bdi", {}, truncateText(text, 300))),
      this.#loadError && h("p", { class: "error", role: "alert" }, this.#loadError),
    ]);
  }
}
