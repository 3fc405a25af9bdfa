// A run's questions. A card leaves only for the history, and one that this page did not close stays until dismissed.

import { ApiError } from "./api.js";
import { Batch, confirmHiddenCalls, formatCheckedCount } from "./batch.js";
import { Card } from "./card.js";
import { DecisionHistory } from "./decision-history.js";
import { Dispositions } from "./dispositions.js";
import {
  createActionButton,
  createErrorBox,
  getErrorMessage,
  h,
  reconcileChildren,
  renderIfChanged,
} from "./dom.js";
import { formatCount, formatNumber, getShortName } from "./format.js";
import { keepVisibleHeight, lockShiftedElements } from "./layout-shift.js";
import { getPermissions } from "./permissions.js";
import { formatArgumentPreview } from "./syntax.js";

const INITIAL_CARD_COUNT = 20;
/** This many approvals for one tool are shown as a table. */
const MIN_BATCH_SIZE = 5;

export class Questions {
  /** @type {Map<string, Card>} Every question that the page has seen, by id. */
  #cards = new Map();
  /** @type {(Card | Batch)[]} In order of arrival, so that a new one moves no other. */
  #items = [];
  /** @type {Dispositions | undefined} */
  #dispositions;
  /** @type {DecisionRecord[]} */
  #queuedRecords = [];
  #itemLimit = INITIAL_CARD_COUNT;
  #sendAction;
  #keepsHeight;
  /** @type {import("./card.js").CardActions | null} */
  #actions;
  #list = h("div", { class: "cards" });
  #buttons = h("div", { class: "buttons controls" });
  #errors = createErrorBox();
  #history = new DecisionHistory();
  element = h(
    "section",
    { class: "questions", "aria-label": "Questions" },
    this.#list,
    this.#buttons,
    this.#errors,
    this.#history.element,
  );

  /**
   * @param {Outcome} outcome
   * @param {ActionSender | null} sendAction If null, the cards are read-only.
   * @param {{keepsHeight?: boolean}} [options] `keepsHeight` is for a list in which another run's cards follow.
   */
  constructor(outcome, sendAction, { keepsHeight = false } = {}) {
    this.#sendAction = sendAction;
    this.#keepsHeight = keepsHeight;
    this.#actions = sendAction && {
      submit: (cards, action, body) => this.#submit(cards, action, body),
      allowTool: (card) => this.#allowTool(card),
      dismissClosed: () => this.#dismissClosed(),
      permissions: getPermissions(outcome),
    };
  }

  /**
   * Whether a card is missing from `outcome`, or `outcome` has approved calls that were not sent.
   * @param {Outcome} outcome
   */
  needsReport({ waiting, queued, unsent }) {
    const waitingIds = new Set(waiting.map((question) => question.id));
    return (
      Boolean(queued?.length || unsent?.length) || [...this.#cards.keys()].some((id) => !waitingIds.has(id))
    );
  }

  /**
   * @param {Outcome} outcome
   * @param {RunReport} [report] Required if `needsReport(outcome)`.
   */
  update({ waiting, queued }, report) {
    this.#dispositions = report && new Dispositions(report);
    this.#queuedRecords = queued ?? [];
    const waitingIds = new Set(waiting.map((question) => question.id));
    for (const [id, card] of this.#cards) {
      const disposition = waitingIds.has(id)
        ? null
        : (this.#dispositions?.decided.get(id) ?? this.#dispositions?.describeUndecided(card.question));
      card.disposition = disposition ?? null;
      // A call that was on hold is asked about again with the same id.
      if (card.isArchived && card.isOpen) this.#cards.delete(id);
    }
    this.#addCards(waiting.filter((question) => !this.#cards.has(question.id)));
    this.#refresh();
  }

  /** Archives the cards that can leave, and renders the rest. */
  #refresh() {
    const archivedCards = [...this.#cards.values()].filter(
      (card) => !card.isOpen && !card.isArchived && canArchive(card),
    );
    archivedCards.forEach((card) => (card.isArchived = true));
    // After the user's own decision, the run's next card takes the decided card's position.
    if (archivedCards.some((card) => card.submission === "submitted")) this.#render();
    else lockShiftedElements([...this.#list.querySelectorAll("article")], () => this.#render());
  }

  /** @param {Question[]} questions */
  #addCards(questions) {
    const cards = questions.map((question) => new Card(question, this.#actions));
    cards.forEach((card) => this.#cards.set(card.question.id, card));
    /** @param {Card} card */
    const getBatchKey = ({ question: { kind, revision, tool, id } }) =>
      kind === "approval" ? `${revision} ${tool}` : id;
    const cardsByKey = Map.groupBy(cards, getBatchKey);
    for (const card of cards) {
      const members = cardsByKey.get(getBatchKey(card)) ?? [];
      if (members.length < MIN_BATCH_SIZE) this.#items.push(card);
      else if (card === members[0]) this.#items.push(new Batch(members, this.#actions, () => this.#render()));
    }
  }

  #render() {
    if (this.#keepsHeight) keepVisibleHeight(this.element, () => this.#renderContent());
    else this.#renderContent();
  }

  #renderContent() {
    this.#items = this.#items.filter((item) => !item.isArchived);
    const visibleItems = this.#items.slice(0, this.#itemLimit);
    reconcileChildren(
      this.#list,
      visibleItems.map((item) => item.render()),
    );
    this.#renderButtons(visibleItems);
    const withdrawn = [...this.#cards.values()].flatMap(({ isArchived, disposition }) =>
      isArchived && disposition && !disposition.record ? [disposition] : [],
    );
    const dispositions = [...(this.#dispositions?.decided.values() ?? []), ...withdrawn];
    this.#history.update(dispositions);
    this.element.hidden = !this.#items.length && !dispositions.length;
  }

  /** @param {(Card | Batch)[]} visibleItems */
  #renderButtons(visibleItems) {
    /** @param {Card | Batch} item */
    const listApprovals = (item) =>
      (item instanceof Batch ? item.cards : [item]).filter(
        (card) => card.isUndecided && card.question.kind === "approval",
      );
    const groups = this.#items.map(listApprovals).filter((cards) => cards.length);
    const cards = groups.flat().filter((card) => card.isChecked);
    const hasButton = groups.length > 1 && cards.length > 0 && this.#actions?.permissions.canApprove;
    const label = `Approve ${formatCheckedCount(groups.flat())}`;
    const countHidden = () =>
      this.#items
        .slice(this.#itemLimit)
        .flatMap(listApprovals)
        .filter((card) => card.isChecked).length +
      visibleItems.reduce((count, item) => count + (item instanceof Batch ? item.hiddenCount : 0), 0);
    const approveAll = () => confirmHiddenCalls(countHidden()) && this.#submit(cards, "approve");
    const showAll = () => {
      this.#itemLimit = Infinity;
      this.#render();
    };
    const hiddenItemCount = this.#items.length - visibleItems.length;
    renderIfChanged(this.#buttons, [label, cards.map((card) => card.question.id), hiddenItemCount], () => [
      hasButton && createActionButton(label, "primary", this.#errors, approveAll),
      hiddenItemCount > 0 && h("button", { onclick: showAll }, `Show ${formatNumber(hiddenItemCount)} more`),
    ]);
  }

  /**
   * @param {Card[]} cards
   * @param {string} action
   * @param {object | Json} [body]
   * @param {Card[]} [affectedCards] The other cards that the decision may close.
   */
  async #submit(cards, action, body = { ids: cards.map((card) => card.question.id) }, affectedCards = []) {
    if (action === "approve") checkDrafts([...cards, ...affectedCards], Object.hasOwn(Object(body), "edit"));
    if (action === "deny" && !this.#confirmDenial(cards)) return;
    const withdrawnCards =
      action === "deny" ? [...this.#cards.values()].filter((card) => card.isOpen) : affectedCards;
    /** @param {Card["submission"]} submission */
    const setSubmission = (submission) => {
      cards.forEach((card) => (card.submission = submission));
      withdrawnCards.forEach((card) => (card.expectsWithdrawal = submission === "submitted"));
      // Deferred, so that a card has its error message before it is considered for archiving.
      setTimeout(() => this.#refresh());
    };
    setSubmission("submitting");
    try {
      await this.#sendAction?.(action, body);
    } catch (cause) {
      setSubmission("none");
      const result = cause instanceof ApiError ? "was NOT applied" : "may not have arrived";
      throw new Error(`Your decision to ${action} ${result}: ${getErrorMessage(cause)}`, { cause });
    }
    setSubmission("submitted");
    this.#history.element.open ||= !this.#items.some((item) => item instanceof Batch);
  }

  /** @param {Card[]} cards */
  #confirmDenial(cards) {
    // A call that waits for a second confirmation is itself queued.
    const others = this.#queuedRecords.filter(
      ({ call }) => !cards.some((card) => card.question.call === call),
    );
    if (!others.length || cards.some((card) => card.note)) return true;
    const calls = formatCount(others.length, "approved call");
    return confirm(
      `With no note, this ends the run, and ${calls} will NOT be sent. Skip omits only this call.`,
    );
  }

  /** @param {Card} card */
  async #allowTool(card) {
    const { id, tool } = card.question;
    const otherCards = [...this.#cards.values()].filter(
      (other) => other !== card && other.isOpen && other.question.tool === tool,
    );
    if (otherCards.some((other) => !other.isChecked))
      throw new Error(
        "Nothing was sent. Allowing the tool would also send the calls that you have unchecked.",
      );
    checkDrafts([card, ...otherCards], false);
    const message = `Send this call and this run's other calls to ${tool} without asking? Calls with untrusted arguments still ask.`;
    if (confirm(message))
      await this.#submit([card], "approve", { ids: [id], allow_for_run: true }, otherCards);
  }

  #dismissClosed() {
    this.#cards.forEach((card) => (card.isArchived = !card.isOpen));
    lockShiftedElements([...this.#list.querySelectorAll("article")], () => this.#render());
  }
}

/**
 * Whether the closed `card` can leave without surprising the user.
 * @param {Card} card
 */
function canArchive(card) {
  if (card.submission !== "none") return card.submission === "submitted";
  return !card.hasUserContent && (!card.isDisplayed || (card.expectsWithdrawal && !card.disposition?.record));
}

/**
 * Throws if approving `cards` would ignore a note or an edit that the user has typed.
 * @param {Card[]} cards
 * @param {boolean} sendsEdit
 */
function checkDrafts(cards, sendsEdit) {
  const card = cards.find((card) => card.note || (card.isEditing && !sendsEdit));
  if (!card) return;
  const { tool, args } = card.question;
  const subject = tool ? `${getShortName(tool)}(${formatArgumentPreview(args)})` : "The plan";
  const problem = card.note
    ? `the note “${card.note}”, which only Deny sends. Deny it or clear the note.`
    : "an open edit. Approve or discard the edit first.";
  throw new Error(`Nothing was sent. ${subject} has ${problem}`);
}
