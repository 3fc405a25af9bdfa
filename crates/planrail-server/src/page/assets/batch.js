// Many approvals for one tool: the shared arguments once, a table of those that differ, and the selected call's card.

import { formatQuestionSource, renderOrigins } from "./card.js";
import { renderEffect } from "./decision-history.js";
import {
  createActionButton,
  createErrorBox,
  h,
  reconcileChildren,
  renderIfChanged,
  setChildren,
} from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { joinJsonObject, renderArguments, renderValue, splitJsonObject } from "./syntax.js";

/** @import { Card, CardActions } from "./card.js" */

const BATCH_PAGE_SIZE = 50;

export class Batch {
  /** A closed card keeps its row, so that nothing below the table moves. */
  cards;
  /** Each card's arguments by name. */
  #argumentMaps;
  /** @type {string[]} */
  #differingNames = [];
  /** @type {Map<Card, {element: HTMLElement, checkbox: HTMLInputElement, cells: HTMLElement[], status: HTMLElement}>} */
  #rows = new Map();
  #rowLimit = BATCH_PAGE_SIZE;
  #selectedIndex = 0;
  #actions;
  #onChange;
  #header = h("header");
  #sharedArguments = h("div");
  #origins = h("div");
  #allCheckbox = h("input", { type: "checkbox", "aria-label": "Include every call" });
  #tableHead = h("thead");
  #tableBody = h("tbody");
  #moreButton = h("button", { class: "plain" });
  #buttons = h("div", { class: "buttons controls" });
  #errors = createErrorBox();
  #cardList = h("div", { class: "cards" });
  element = h(
    "div",
    { class: "cards" },
    h(
      "section",
      { class: "batch", "aria-label": "Batch" },
      this.#header,
      this.#sharedArguments,
      h("div", { class: "table" }, h("table", {}, this.#tableHead, this.#tableBody)),
      this.#moreButton,
      this.#origins,
      this.#buttons,
      this.#errors,
    ),
    this.#cardList,
  );

  /**
   * @param {Card[]} cards
   * @param {CardActions | null} actions
   * @param {() => void} onChange Called when the user changes the selection.
   */
  constructor(cards, actions, onChange) {
    this.cards = cards;
    for (const card of cards)
      card.isChecked = !["denied", "skipped"].includes(card.question.earlier_decision ?? "");
    this.#argumentMaps = cards.map((card) => new Map(splitJsonObject(card.question.args)));
    this.#renderArguments();
    this.#actions = actions?.permissions.canApprove ? actions : null;
    this.#onChange = onChange;
    this.#allCheckbox.hidden = !this.#actions;
    this.#allCheckbox.onchange = () => {
      this.cards.forEach((card) => (card.isChecked = this.#allCheckbox.checked));
      onChange();
    };
    this.#moreButton.onclick = () => {
      this.#rowLimit *= 4;
      onChange();
    };
  }

  get isArchived() {
    return this.cards.every((card) => card.isArchived);
  }

  /** The number of open cards that have no row yet. */
  get hiddenCount() {
    return this.cards.slice(this.#rowLimit).filter((card) => card.isUndecided && card.isChecked).length;
  }

  /** Renders the parts that never change. */
  #renderArguments() {
    const argumentMaps = this.#argumentMaps;
    const names = new Set(argumentMaps.flatMap((values) => [...values.keys()]));
    const [first = new Map()] = argumentMaps;
    this.#differingNames = [...names].filter((name) =>
      argumentMaps.some((values) => values.get(name) !== first.get(name)),
    );
    const shared = [...first].filter(([name]) => !this.#differingNames.includes(name));
    setChildren(this.#sharedArguments, shared.length > 0 && renderArguments(joinJsonObject(shared)));
    setChildren(this.#origins, renderOrigins(this.cards.map((card) => card.question)));
    const headings = ["#", ...this.#differingNames, "State"].map((name) => h("th", { scope: "col" }, name));
    setChildren(this.#tableHead, h("tr", {}, h("td", {}, this.#allCheckbox), headings));
  }

  render() {
    const { cards } = this;
    const nextIndex = cards.findIndex((card, index) => index >= this.#selectedIndex && !card.isArchived);
    this.#selectedIndex = nextIndex >= 0 ? nextIndex : cards.findIndex((card) => !card.isArchived);
    const question = cards[this.#selectedIndex]?.question;
    const source = question && formatQuestionSource(question);
    renderIfChanged(this.#header, [cards.length, source], () => [
      h("h3", {}, `${formatCount(cards.length, "call")} to`),
      h("code", {}, question?.tool),
      h("span", { class: "muted" }, source),
    ]);

    const rows = cards.slice(0, this.#rowLimit).map((card, index) => this.#renderRow(card, index));
    reconcileChildren(this.#tableBody, rows);
    this.#moreButton.hidden = rows.length === cards.length;
    this.#moreButton.textContent = `Show more of the other ${formatNumber(cards.length - rows.length)}`;
    this.#renderButtons();

    const cardElements = cards.flatMap((card, index) => {
      const isRetained = card.hasUserContent || (card.isDisplayed && card.submission === "submitting");
      const isVisible = !card.isArchived && (index === this.#selectedIndex || isRetained);
      return isVisible ? [this.#renderCard(card, index)] : [];
    });
    reconcileChildren(this.#cardList, cardElements);
    return this.element;
  }

  /**
   * @param {Card} card
   * @param {number} index
   */
  #renderCard(card, index) {
    return card.render(`call ${formatNumber(index + 1)} of ${formatNumber(this.cards.length)}`);
  }

  #renderButtons() {
    const openCards = this.cards.filter((card) => card.isUndecided);
    const checkedCards = openCards.filter((card) => card.isChecked);
    const isAllChecked = checkedCards.length === openCards.length;
    this.#allCheckbox.checked = isAllChecked;
    this.#allCheckbox.indeterminate = !isAllChecked && checkedCards.length > 0;
    const actions = this.#actions;
    if (!actions) return;
    const label = formatCheckedCount(openCards);
    const approve = () => confirmHiddenCalls(this.hiddenCount) && actions.submit(checkedCards, "approve");
    renderIfChanged(this.#buttons, [label, checkedCards.map((card) => card.question.id)], () => {
      const buttons = [
        createActionButton(`Approve ${label}`, "primary", this.#errors, approve),
        createActionButton(`Skip ${label}`, "", this.#errors, () => actions.submit(checkedCards, "skip")),
      ];
      return buttons.map((button) => Object.assign(button, { disabled: !checkedCards.length }));
    });
  }

  /**
   * @param {Card} card
   * @param {number} index
   */
  #renderRow(card, index) {
    const row = this.#rows.get(card) ?? this.#createRow(card, index);
    this.#rows.set(card, row);
    const [effect, earlierVerdict] = [card.disposition?.effect, card.question.earlier_decision];
    Object.assign(row.checkbox, { checked: card.isOpen && card.isChecked, disabled: !card.isOpen });
    row.element.ariaCurrent = index === this.#selectedIndex ? "true" : null;
    // An edited call's row shows the arguments that were approved.
    const editedArgs = card.disposition?.record?.original_args && card.disposition.record.args;
    const values = editedArgs ? new Map(splitJsonObject(editedArgs)) : this.#argumentMaps[index];
    row.cells.forEach((cell, column) => {
      const value = values?.get(this.#differingNames[column] ?? "");
      renderIfChanged(cell, value, () =>
        value ? renderValue(value) : h("span", { class: "muted" }, "not set"),
      );
    });
    renderIfChanged(row.status, effect, () => [
      effect && renderEffect(effect),
      editedArgs
        ? h("mark", {}, "edited")
        : !effect && earlierVerdict && h("mark", {}, `${earlierVerdict} before`),
    ]);
    return row.element;
  }

  /**
   * @param {Card} card
   * @param {number} index
   */
  #createRow(card, index) {
    const number = index + 1;
    const checkbox = h("input", {
      type: "checkbox",
      hidden: !this.#actions,
      "aria-label": `Include call ${number}`,
    });
    checkbox.onchange = () => {
      card.isChecked = checkbox.checked;
      this.#onChange();
    };
    const select = () => {
      if (card.isArchived) return;
      this.#selectedIndex = index;
      this.#onChange();
      this.#renderCard(card, index).scrollIntoView({ block: "nearest" });
    };
    const cells = this.#differingNames.map(() => h("td"));
    const status = h("td", { class: "status" });
    const button = h("button", { "aria-label": `Open call ${number}`, onclick: select }, number);
    return {
      checkbox,
      cells,
      status,
      element: h("tr", {}, h("td", {}, checkbox), h("td", {}, button), cells, status),
    };
  }
}

/**
 * Formats how many of `cards` are checked, such as "all 20" or "19 of 20".
 * @param {Card[]} cards
 */
export function formatCheckedCount(cards) {
  const count = cards.filter((card) => card.isChecked).length;
  return `${count === cards.length ? "all" : `${formatNumber(count)} of`} ${formatNumber(cards.length)}`;
}

/** @param {number} hiddenCount The number of calls to approve that the page does not show. */
export function confirmHiddenCalls(hiddenCount) {
  return (
    !hiddenCount ||
    confirm(`This also approves ${formatCount(hiddenCount, "call")} that the page does not show.`)
  );
}
