// The plan's source with each line's state, one revision at a time.

import { h, renderIfChanged, renderStateIcon } from "./dom.js";
import { truncateText, formatNumber } from "./format.js";
import { VirtualList } from "./virtual-list.js";
import { buildRows, diffRows } from "./rows.js";
import { highlightLine } from "./syntax.js";

/** @import { Row } from "./rows.js" */

const MAX_LINE_LENGTH = 2000;

export class Source {
  /** @type {PlanReport[]} */
  #plans = [];
  #revision = 0;
  /** @type {RunSelection | null} */
  #selection = null;
  #tabs = h("div", { class: "tabs", role: "group", "aria-label": "Revision" });
  #diffCheckbox = h("input", { type: "checkbox", checked: true, onchange: () => this.#draw() });
  #changeCounts = h("span", { class: "change-counts" });
  #toggle = h("label", { class: "toggle" }, this.#changeCounts, this.#diffCheckbox, "Changes");
  #callouts = h("div");
  #list;
  #onRevisionChange;

  /**
   * @param {(selection: RunSelection | null) => void} onSelect
   * @param {(revision: number) => void} onRevisionChange
   */
  constructor(onSelect, onRevisionChange) {
    this.#onRevisionChange = onRevisionChange;
    // Selecting a line again selects its next step.
    const selectRow = (/** @type {Row} */ row) => {
      const stepIndex = this.#isSelected(row) ? row.steps.indexOf(this.#selection?.step ?? -1) + 1 : 0;
      onSelect(
        row.steps.length ? { revision: row.revision, step: row.steps[stepIndex % row.steps.length] } : null,
      );
    };
    this.#list = new VirtualList("Lines", (/** @type {Row} */ row) => this.#renderRow(row), selectRow);
    const header = h("header", {}, h("h2", {}, "Plan"), this.#tabs, this.#toggle);
    this.element = h(
      "section",
      { class: "panel source", "aria-label": "Plan" },
      header,
      this.#callouts,
      this.#list.element,
    );
  }

  /**
   * @param {PlanReport[]} plans
   * @param {number} revision
   */
  update(plans, revision) {
    [this.#plans, this.#revision] = [plans, revision];
    const revisions = plans.length > 1 ? plans.map((plan) => plan.revision) : [];
    /** @param {number} tabRevision */
    const renderTab = (tabRevision) =>
      h(
        "button",
        { "aria-label": `Plan ${tabRevision}`, onclick: () => this.#onRevisionChange(tabRevision) },
        tabRevision,
      );
    renderIfChanged(this.#tabs, revisions, () => revisions.map(renderTab));
    [...this.#tabs.children].forEach(
      (button, index) => (button.ariaPressed = String(revisions[index] === revision)),
    );
    this.#draw();
  }

  /** @param {RunSelection | null} selection */
  setSelection(selection) {
    this.#selection = selection;
    this.#list.scrollToMatch((row) => this.#isSelected(row));
  }

  #draw() {
    const index = this.#plans.findIndex((plan) => plan.revision === this.#revision);
    const [previousPlan, plan] = [this.#plans[index - 1], this.#plans[index]];
    const rows = plan ? buildRows(plan) : [];
    const diff = previousPlan && rows.length ? diffRows(buildRows(previousPlan), rows) : null;
    this.#toggle.hidden = !diff;
    const counts = ["added", "dropped", "kept"].map((change) => ({
      change,
      lineCount: diff?.filter((row) => row.change === change).length,
    }));
    renderIfChanged(this.#changeCounts, counts, () =>
      counts.map(({ change, lineCount }) =>
        lineCount ? h("span", { class: change }, `${formatNumber(lineCount)} ${change}`) : null,
      ),
    );
    renderIfChanged(this.#callouts, [plan?.why, plan?.failure, !rows.length], () => [
      plan?.why && h("p", { class: "callout", "data-state": "waiting" }, h("b", {}, "Why "), plan.why),
      plan?.failure &&
        h("p", { class: "callout", "data-state": "failed" }, h("b", {}, "Stopped "), plan.failure),
      !rows.length && h("p", { class: "empty" }, "No plan has been written."),
    ]);
    this.#list.update(this.#diffCheckbox.checked && diff ? diff : rows);
  }

  /** @param {Row} row */
  #isSelected(row) {
    return row.revision === this.#selection?.revision && row.steps.includes(this.#selection.step ?? -1);
  }

  /** @param {Row} row */
  #renderRow(row) {
    return h(
      "div",
      { class: `row ${row.change ?? ""}`, "aria-selected": String(this.#isSelected(row)) },
      h(
        "span",
        { class: "state", "data-state": row.state },
        row.state && [renderStateIcon(row.state), row.state],
      ),
      h("span", { class: "line" }, row.revision === this.#revision && row.line),
      h("span", { class: "sign", role: row.change && "img", "aria-label": row.change }),
      h("code", {}, highlightLine(truncateText(row.text, MAX_LINE_LENGTH))),
    );
  }
}
