// What a run produced: its answer or error, its notes and its log, with the form for a follow-up.

import { startRun } from "./api.js";
import { renderCollapsed } from "./details.js";
import { addSubmitShortcut, createActionButton, createErrorBox, h, renderIfChanged } from "./dom.js";
import { updateMarkdown } from "./markdown.js";
import { getPermissions } from "./permissions.js";

export class ResultView {
  #markdown = h("div", { class: "markdown" });
  #answer = h("section", { "aria-label": "Answer" }, h("h2", {}, "Answer"), this.#markdown);
  #error = h("section", { "aria-label": "Error", "data-state": "failed" });
  #notes = h("div", { class: "notes" });
  #logText = h("pre", { class: "value" });
  #log = h(
    "details",
    { class: "log", "aria-label": "Log", open: true },
    h("summary", {}, "Log"),
    this.#logText,
  );
  #followUp;
  /** @type {MarkdownToken[] | undefined} */
  #renderedTokens;

  /** @param {Outcome} outcome */
  constructor(outcome) {
    this.#followUp = getPermissions(outcome).canFollowUp ? renderFollowUpForm(outcome.run) : null;
    this.element = h(
      "div",
      { class: "result" },
      this.#answer,
      this.#error,
      this.#notes,
      this.#log,
      this.#followUp,
    );
  }

  /**
   * @param {RunReport} report
   * @param {MarkdownToken[]} draft The part of the answer that has streamed so far.
   */
  update({ outcome: { status, error, notes, log }, answer_markdown }, draft) {
    const tokens = status === "running" ? draft : answer_markdown;
    if (tokens !== this.#renderedTokens) updateMarkdown(this.#markdown, (this.#renderedTokens = tokens));
    this.#answer.hidden = !tokens.length;
    this.#answer.dataset.state = status;
    this.#error.hidden = error === null;
    renderIfChanged(this.#error, error, () => [
      h("h2", {}, "Error"),
      renderCollapsed(error ?? "", (text) => h("p", {}, text)),
    ]);
    renderIfChanged(this.#notes, notes, () => notes.map((note) => h("p", {}, note)));
    this.#log.hidden = !log;
    renderIfChanged(this.#logText, log, () => log);
    if (this.#followUp) this.#followUp.hidden = status !== "done" && status !== "failed";
    this.element.hidden = !this.element.querySelector(":scope > :not([hidden], :empty)");
  }
}

/** @param {string} run */
function renderFollowUpForm(run) {
  const input = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Ask a follow-up",
    "aria-label": "Follow-up",
  });
  const errors = createErrorBox();
  const button = createActionButton("Follow up", "", errors, () =>
    startRun({ goal: input.value, continue: run }),
  );
  return addSubmitShortcut(h("div", { class: "follow-up" }, input, button, errors), button);
}
