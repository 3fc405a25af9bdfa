// The list of a run's closed questions: who decided what and when, and whether each call was sent.

import { EFFECT_STATES, isProblem } from "./dispositions.js";
import { h, reconcileChildren, renderIfChanged, renderStateIcon } from "./dom.js";
import { formatDateTime, formatNumber, getShortName } from "./format.js";
import { formatArgumentPreview, renderArguments } from "./syntax.js";

/** @import { Disposition, Effect } from "./dispositions.js" */

const HISTORY_PAGE_SIZE = 25;

export class DecisionHistory {
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #rowLimit = HISTORY_PAGE_SIZE;
  #hasProblem = false;
  #summary = h("summary");
  #list = h("div");
  #moreButton = h("button", { class: "plain" }, "Show more");
  element = h(
    "details",
    { class: "history", "aria-label": "Decisions", hidden: true },
    this.#summary,
    this.#list,
    this.#moreButton,
  );

  /** @param {Disposition[]} dispositions Oldest first. */
  update(dispositions) {
    this.element.hidden = !dispositions.length;
    const byEffect = Map.groupBy(dispositions, ({ effect }) => effect);
    const counts = /** @type {Effect[]} */ (Object.keys(EFFECT_STATES))
      .filter((effect) => byEffect.has(effect))
      .map((effect) => ({ effect, count: byEffect.get(effect)?.length ?? 0 }));
    renderIfChanged(this.#summary, counts, () => [
      h("b", {}, "Decisions"),
      counts.map(({ effect, count }) => renderEffect(effect, `${formatNumber(count)} ${effect}`)),
    ]);

    const problems = dispositions.filter(isProblem);
    if (problems.length && !this.#hasProblem) this.element.open = true;
    this.#hasProblem = problems.length > 0;
    const others = dispositions.filter((disposition) => !isProblem(disposition));
    const listed = [...problems, ...others].slice(0, this.#rowLimit);
    this.#rows = new Map(listed.map((item) => [item.id, renderHistoryRow(item, this.#rows.get(item.id))]));
    reconcileChildren(this.#list, [...this.#rows.values()]);
    this.#moreButton.hidden = listed.length === dispositions.length;
    this.#moreButton.onclick = () => {
      this.#rowLimit *= 4;
      this.update(dispositions);
    };
  }
}

/**
 * @param {Effect} effect
 * @param {string} [label]
 */
export function renderEffect(effect, label = effect) {
  const state = EFFECT_STATES[effect];
  return h("span", { class: "effect", "data-state": state }, renderStateIcon(state), h("span", {}, label));
}

/**
 * @param {Disposition} disposition
 * @param {HTMLElement} row
 */
function renderHistoryRow({ subject, decision, effect, record, error }, row = h("details")) {
  const { tool, args, revision, line } = subject;
  renderIfChanged(row, [decision, effect, error], () => [
    h(
      "summary",
      {},
      renderEffect(effect),
      h("code", {}, tool && `${getShortName(tool)} `, h("bdi", {}, formatArgumentPreview(args))),
      h("span", { class: "muted" }, decision, record && ` · ${formatDateTime(record.at)}`),
      record?.note && h("q", { dir: "auto" }, record.note),
      error && h("span", { class: "error" }, error),
    ),
    h("p", { class: "muted" }, tool && `${tool}, `, `plan ${revision}`, line && `, line ${line}`),
    renderArguments(args),
    record?.original_args && [
      h("p", { class: "muted" }, "Before the edit"),
      renderArguments(record.original_args),
    ],
  ]);
  return row;
}
