// The card of one question. It is never truncated, and its buttons are below its content.

import { renderEffect } from "./decision-history.js";
import {
  createActionButton,
  createErrorBox,
  h,
  renderIfChanged,
  renderInlineCode,
  setChildren,
} from "./dom.js";
import { createField, createJsonField, validateJson } from "./fields.js";
import { formatAge, formatDateTime } from "./format.js";
import { createSchemaForm } from "./schema-form.js";
import { highlightLine, renderArguments, splitJsonObject } from "./syntax.js";

/** @import { Disposition } from "./dispositions.js" */
/** @import { Children } from "./dom.js" */
/** @import { Field } from "./fields.js" */

/**
 * @typedef {object} CardActions
 * @property {(cards: Card[], action: string, body?: object | Json) => Promise<void>} submit Sends a decision.
 * @property {(card: Card) => Promise<void>} allowTool
 * @property {() => void} dismissClosed
 * @property {{canApprove: boolean, canSaveConfig: boolean}} permissions
 */

const TITLES = {
  approval: "Approve this call?",
  unknown_outcome: "Did this call take effect?",
  question: "The plan has a question",
  review: "Run this plan?",
  session_lost: "Send this call in a new server session?",
  server_changed: "Send this call to a changed server?",
};

export class Card {
  question;
  /** @type {Disposition | null} Null while the question is open. */
  disposition = null;
  /** It is closed, and appears only in the history. */
  isArchived = false;
  /** @type {"none" | "submitting" | "submitted"} The state of this page's decision on it. */
  submission = "none";
  /** A decision from this page is expected to close it. */
  expectsWithdrawal = false;
  /** Whether a batch's buttons apply to it. */
  isChecked = true;
  /** @type {CardView | undefined} Created on demand, since a batch may have thousands of cards. */
  #view;
  #actions;

  /**
   * @param {Question} question
   * @param {CardActions | null} actions If null, the card is read-only.
   */
  constructor(question, actions) {
    this.question = question;
    this.#actions = actions;
  }

  get isOpen() {
    return !this.disposition;
  }

  /** It is open, and this page has sent no decision on it. */
  get isUndecided() {
    return this.isOpen && this.submission === "none";
  }

  get isDisplayed() {
    return Boolean(this.#view?.element.isConnected);
  }

  /** The note to the planner that the user has typed. */
  get note() {
    return this.#view?.noteInput.value.trim() ?? "";
  }

  get isEditing() {
    return Boolean(this.#view?.isEditing);
  }

  /** Whether removing the card would lose a note, an edit or an error message. */
  get hasUserContent() {
    return this.isEditing || Boolean(this.note || this.#view?.errors.textContent);
  }

  /** @param {string} [position] Its position in a batch. */
  render(position) {
    this.#view ??= new CardView(this, this.#actions);
    this.#view.update(position);
    return this.#view.element;
  }
}

/**
 * Renders why a question is asked, and where its arguments came from.
 * @param {Question[]} questions
 */
export function renderOrigins(questions) {
  const sentences = new Set(questions.flatMap(({ reason, origins }) => [reason, ...origins]));
  const items = [...sentences].map((text) => text && h("li", {}, renderInlineCode(text)));
  return h("ul", { class: "origins" }, items);
}

/**
 * Formats a question's location in its plan, and its age.
 * @param {Question} question
 */
export function formatQuestionSource({ revision, line, asked_at }) {
  const location = [revision && revision > 1 && `plan ${revision}`, line && `line ${line}`];
  return [location.filter(Boolean).join(", "), asked_at && `asked ${formatAge(asked_at)}`]
    .filter(Boolean)
    .join(" · ");
}

class CardView {
  #card;
  #actions;
  #title;
  #header = h("header");
  #controls = h("fieldset", { class: "controls" });
  /** @type {Record<string, any> | undefined} The form that a server asks for. */
  #schema;
  errors = createErrorBox();
  noteInput = createTextInput("Note to the planner", "Note to the planner (none ends the run)");
  isEditing = false;

  /**
   * @param {Card} card
   * @param {CardActions | null} actions
   */
  constructor(card, actions) {
    this.#card = card;
    this.#actions = actions;
    const { kind, tool, args, earlier_decision } = card.question;
    if (kind === "question" && tool) this.#schema = JSON.parse(args).schema ?? {};
    this.#title = this.#schema ? "A tool's server has a question" : TITLES[kind];
    this.element = h(
      "article",
      { class: "card", "aria-label": this.#title },
      this.#header,
      earlier_decision && renderEarlierDecision(earlier_decision),
      this.#renderSubject(),
      renderOrigins([card.question]),
      actions && [this.#controls, this.errors],
    );
    if (actions) this.#showControls();
  }

  /** @param {string} [position] */
  update(position) {
    const { question, disposition, submission } = this.#card;
    const source = disposition?.record
      ? formatDateTime(disposition.record.at)
      : formatQuestionSource(question);
    this.#controls.disabled = Boolean(disposition) || submission !== "none";
    this.element.classList.toggle("closed", Boolean(disposition));
    renderIfChanged(this.#header, [source, position, disposition?.decision, disposition?.effect], () => [
      h("h3", { role: disposition && "status" }, disposition?.decision ?? this.#title),
      disposition && renderEffect(disposition.effect),
      question.tool && h("code", {}, question.tool),
      h("span", { class: "muted" }, position && `${position} · `, source),
      disposition && h("button", { class: "plain", onclick: this.#actions?.dismissClosed }, "Dismiss"),
    ]);
  }

  #renderSubject() {
    const { kind, args } = this.#card.question;
    if (kind === "review") {
      const lines = getReviewedPlan(args).split(/\r?\n/);
      return h(
        "pre",
        { class: "value" },
        lines.map((text) => [highlightLine(text), "\n"]),
      );
    }
    if (!this.#schema) return renderArguments(args);
    return h("p", { class: "value", dir: "auto" }, String(JSON.parse(args).question));
  }

  #showControls() {
    this.isEditing = false;
    const { id, kind, args, allow_expression } = this.#card.question;
    const { canApprove, canSaveConfig } = this.#actions?.permissions ?? {};
    const denyRow = renderButtonRow(
      this.#createButton("Deny", "danger", "deny", () => ({ ids: [id], note: this.noteInput.value })),
      this.noteInput,
    );
    /** @param {Children} children */
    const show = (...children) => setChildren(this.#controls, children, denyRow);
    /** @param {string} label */
    const createApproveButton = (label) => this.#createButton(label, "primary", "approve");

    if (kind === "question")
      return show(this.#schema ? this.#renderForm(this.#schema) : this.#renderAnswer());
    if (!canApprove) return show(h("p", { class: "muted" }, "This needs an approver. You can only deny it."));
    if (kind === "unknown_outcome") return show(this.#renderResolution());
    if (kind === "session_lost" || kind === "server_changed") {
      const label = "Send it; this server keeps no state";
      const stateless = this.#createButton(label, "", "approve", () => ({ ids: [id], stateless: true }));
      return show(
        renderButtonRow(
          createApproveButton("Send it"),
          kind === "session_lost" && canSaveConfig && stateless,
        ),
      );
    }
    const showEditor = () =>
      this.#showEditor(kind === "review" ? createPlanField(args) : createField("Arguments", args));
    const allowTool = () => this.#actions?.allowTool(this.#card);
    show(
      renderButtonRow(
        createApproveButton("Approve"),
        h("button", { onclick: showEditor }, "Edit"),
        kind === "approval" && [
          this.#createButton("Skip", "", "skip"),
          !allow_expression && createActionButton("Allow tool for this run", "plain", this.errors, allowTool),
        ],
      ),
    );
  }

  /** @param {Field} field */
  #showEditor(field) {
    this.isEditing = true;
    const { id, kind } = this.#card.question;
    const showJsonEditor = () => this.#showEditor(createJsonField("Arguments", field.readJson()));
    const discard = () => {
      setChildren(this.errors);
      this.#showControls();
    };
    setChildren(
      this.#controls,
      h("div", { class: "form", role: "group", "aria-label": "Your edit" }, field.element),
      renderButtonRow(
        this.#createButton("Approve the edit", "primary", "approve", () => ({
          ids: [id],
          edit: field.readJson(),
        })),
        h("button", { onclick: discard }, "Discard the edit"),
        kind === "approval" &&
          field.element.matches("dl") &&
          createActionButton("Edit as JSON", "plain", this.errors, showJsonEditor),
      ),
      this.#card.note && renderButtonRow(this.noteInput),
    );
    /** @type {HTMLElement | null} */ (this.#controls.querySelector("input, textarea"))?.focus();
  }

  #renderAnswer() {
    const input = createTextInput("Your answer");
    const button = this.#createResolveButton("Answer", "primary", () => JSON.stringify(input.value));
    input.addEventListener(
      "keydown",
      (event) => event.key === "Enter" && !event.isComposing && button.click(),
    );
    return renderButtonRow(input, button);
  }

  /** @param {Record<string, any>} schema */
  #renderForm(schema) {
    const form = createSchemaForm(schema);
    return [
      h("div", { class: "form" }, form.element),
      renderButtonRow(
        this.#createResolveButton("Send to the server", "primary", form.readJson),
        this.#createResolveButton("Decline", "", () => "null"),
      ),
    ];
  }

  #renderResolution() {
    const { id } = this.#card.question;
    const input = createTextInput("Its result, as JSON; null if left empty");
    const readJson = () => validateJson("The result", input.value.trim() || "null");
    return [
      renderButtonRow(this.#createResolveButton("It took effect", "primary", readJson), input),
      renderButtonRow(this.#createButton("Send it again", "", "resolve", () => ({ id, retry: true }))),
    ];
  }

  /**
   * @param {string} label
   * @param {string} className
   * @param {() => Json} readJson
   */
  #createResolveButton(label, className, readJson) {
    const id = JSON.stringify(this.#card.question.id);
    return this.#createButton(label, className, "resolve", () => `{"id":${id},"value":${readJson()}}`);
  }

  /**
   * @param {string} label
   * @param {string} className
   * @param {string} action
   * @param {() => object | Json} [buildBody] By default, the body has only the question's id.
   */
  #createButton(label, className, action, buildBody) {
    const submit = () => this.#actions?.submit([this.#card], action, buildBody?.());
    return createActionButton(label, className, this.errors, submit);
  }
}

/** @param {Children} children */
function renderButtonRow(...children) {
  return h("div", { class: "buttons" }, children);
}

/**
 * @param {string} label
 * @param {string} [placeholder]
 */
function createTextInput(label, placeholder = label) {
  return h("input", { type: "text", dir: "auto", placeholder, "aria-label": label });
}

/** @param {Verdict} verdict */
function renderEarlierDecision(verdict) {
  const message = `This call was ${verdict} in an earlier plan of this run.`;
  return h("p", { class: "warning", "data-state": "waiting" }, message);
}

/**
 * Returns the plan under review, which is the question's only argument.
 * @param {Json} args
 * @returns {string}
 */
function getReviewedPlan(args) {
  return JSON.parse(splitJsonObject(args)[0]?.[1] ?? '""');
}

/**
 * Creates a field whose value is a plan's source, and not JSON.
 * @param {Json} args
 * @returns {Field}
 */
function createPlanField(args) {
  const input = h("textarea", { class: "editor", rows: 8, spellcheck: "false", "aria-label": "Plan" });
  input.value = getReviewedPlan(args);
  return { element: input, readJson: () => input.value };
}
