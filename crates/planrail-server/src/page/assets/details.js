// The panel with one call's arguments and result, or one step's calls.

import { renderBadge, setChildren, h, renderIfChanged, renderStateIcon } from "./dom.js";
import { truncateText, formatCount, formatDuration, formatNumber } from "./format.js";
import { formatArgumentPreview, renderArguments, renderValue } from "./syntax.js";
import { isTaskSelected, toSelection } from "./tasks.js";

/** @import { Child } from "./dom.js" */
/** @import { Task } from "./tasks.js" */

const MAX_LISTED_CALLS = 100;
const MAX_EXPANDED_LENGTH = 20_000;

export class Details {
  element = h("aside", { class: "details", "aria-label": "Details", hidden: true });
  #onSelect;

  /** @param {(selection: RunSelection | null) => void} onSelect */
  constructor(onSelect) {
    this.#onSelect = onSelect;
  }

  /**
   * @param {PlanReport[]} plans
   * @param {Task[]} tasks
   * @param {RunSelection | null} selection
   */
  update(plans, tasks, selection) {
    this.element.hidden = !selection;
    if (!selection) return;
    const step = plans.find((plan) => plan.revision === selection.revision)?.steps[selection.step ?? -1];
    const selectedTasks = tasks.filter((task) => isTaskSelected(task, selection));
    const listedTasks = selectedTasks.slice(0, MAX_LISTED_CALLS);
    const onlyTask = selectedTasks.length === 1 ? selectedTasks[0] : undefined;
    const state = onlyTask?.state ?? step?.state;
    const closeAttributes = { class: "plain", "aria-label": "Close", onclick: () => this.#onSelect(null) };
    renderIfChanged(
      this.element,
      [selection, step, selectedTasks.length, onlyTask ?? listedTasks.map((task) => task.state)],
      () => [
        h(
          "header",
          {},
          h("h2", {}, onlyTask?.call?.tool ?? onlyTask?.name ?? step?.tool),
          state && renderBadge(state),
          h("button", closeAttributes, "×"),
        ),
        step?.intent && h("p", {}, step.intent),
        h("dl", { class: "properties" }, renderProperties(selection, step, onlyTask)),
        onlyTask?.call && renderCallSections(onlyTask.call),
        onlyTask?.model && renderModelSections(onlyTask.model),
        !onlyTask && step && renderSection("Source", h("pre", { class: "value" }, step.text)),
        selectedTasks.length > 1 &&
          renderSection(
            formatCount(selectedTasks.length, "call"),
            listedTasks.map((task) => this.#renderTaskButton(task)),
          ),
        selectedTasks.length > listedTasks.length && h("p", { class: "muted" }, "The timeline has the rest."),
      ],
    );
  }

  /** @param {Task} task */
  #renderTaskButton(task) {
    const label = h("bdi", {}, task.call && formatArgumentPreview(task.call.args));
    return h(
      "button",
      { class: "call", onclick: () => this.#onSelect(toSelection(task)) },
      renderStateIcon(task.state),
      label,
    );
  }
}

/**
 * Renders a short `text` in full, and a long one truncated, with a button that expands it.
 * @param {string} text
 * @param {(text: string) => Child} renderFull
 */
export function renderCollapsed(text, renderFull) {
  if (text.length <= MAX_EXPANDED_LENGTH) return renderFull(text);
  const container = h("div", {}, h("pre", { class: "value" }, truncateText(text, 2000)));
  container.append(
    h(
      "button",
      { onclick: () => setChildren(container, renderFull(text)) },
      `Show all ${formatCount(text.length, "character")}`,
    ),
  );
  return container;
}

/**
 * @param {string} title
 * @param {Child} content
 */
function renderSection(title, content) {
  return h("section", { "aria-label": title }, h("h3", {}, title), content);
}

/** @param {CallReport} call */
function renderCallSections({ args, result, error }) {
  return [
    renderSection("Arguments", renderCollapsed(args, renderArguments)),
    result !== null && renderSection("Result", renderCollapsed(result, renderValue)),
    error !== null &&
      renderSection(
        "Error",
        renderCollapsed(error, (text) => h("pre", { class: "error" }, text)),
      ),
  ];
}

/** @param {ModelCallReport} modelCall */
function renderModelSections({ request, failed_attempts, partial_reply, reply, error }) {
  /** @type {[string, string | null | undefined, Child?][]} */
  const sections = [["System prompt", request?.system]];
  for (const message of request?.messages ?? []) {
    if (message.user !== undefined) sections.push(["User", message.user]);
    else if (message.assistant) sections.push(["Assistant", formatTurn(message.assistant)]);
    else if (message.files) sections.push(["User", message.files.text, message.files.files.map(renderFile)]);
    else sections.push([`Result of ${message.tool_result.tool}`, message.tool_result.text]);
  }
  for (const attempt of failed_attempts ?? [])
    sections.push(["Failed attempt", `${attempt.text}\n${attempt.error}`.trim()]);
  sections.push(["Reply", reply ? formatTurn(reply.turn) : partial_reply], ["Error", error]);
  /** @param {string} text */
  const renderText = (text) => h("pre", { class: "value" }, text);
  return sections.map(
    ([title, text, files]) =>
      (text || files) && renderSection(title, [text && renderCollapsed(text, renderText), files]),
  );
}

/** @param {Attachment} file */
function renderFile({ name, mime_type, data }) {
  const isImage = /^image\/(png|jpeg|gif|webp)$/.test(mime_type ?? "");
  const image = isImage && h("img", { alt: "", src: `data:${mime_type};base64,${data}` });
  return h("figure", {}, image, h("figcaption", { class: "muted" }, name || mime_type));
}

/** @param {Turn} turn */
function formatTurn({ text, calls = [] }) {
  return [text, ...calls.map(({ tool, args }) => `${tool}(${args})`)].filter(Boolean).join("\n");
}

/**
 * @param {RunSelection} selection
 * @param {StepReport | undefined} step
 * @param {Task | undefined} task
 */
function renderProperties({ revision }, step, task) {
  const [callSite, tokens, started, ended] = [
    task?.call ?? step,
    task?.model?.tokens,
    task?.started,
    task?.ended,
  ];
  const properties = {
    Location: callSite && `plan ${revision}, line ${callSite.line}`,
    Effect: callSite && (callSite.write ? "write" : "read"),
    Started: started != null && `at ${formatDuration(started)}`,
    Took: started != null && ended != null && formatDuration(ended - started),
    "Tokens in": tokens && `${formatNumber(tokens.input)}, ${formatNumber(tokens.cached)} of them cached`,
    "Tokens out": tokens && formatNumber(tokens.output),
  };
  return Object.entries(properties).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]);
}
