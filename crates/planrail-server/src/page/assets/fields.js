// Form fields that produce JSON text, so that each number keeps its digits.

import { escapeInvisibleCharacters, h, setChildren } from "./dom.js";
import { indentJson, joinJsonObject, splitJsonArray, splitJsonObject } from "./syntax.js";

/**
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => Json} readJson Throws if the input is invalid.
 */

/** A deeper or larger value is edited as JSON. */
const [MAX_FIELD_DEPTH, MAX_FIELD_COUNT] = [3, 50];
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/**
 * Creates the field for a value of the same type as `json`, which is its initial value.
 * @param {string} label
 * @param {Json} json
 * @param {number} [depth]
 * @returns {Field}
 */
export function createField(label, json, depth = 0) {
  if (json === "true" || json === "false") return createBooleanField(label, json === "true");
  if (JSON_NUMBER.test(json)) return createNumberField(label, json);
  if (json.startsWith('"')) {
    const text = JSON.parse(json);
    // A text area would hide invisible characters, and remove carriage returns.
    if (escapeInvisibleCharacters(text) === text) return createTextField(label, text);
  } else if (depth < MAX_FIELD_DEPTH) {
    const entries = json.startsWith("{") ? splitJsonObject(json) : [];
    const items = json.startsWith("[") ? splitJsonArray(json) : [];
    if (entries.length && entries.length <= MAX_FIELD_COUNT) return createObjectField(label, entries, depth);
    if (items.length && items.length <= MAX_FIELD_COUNT) return createListField(label, items, depth);
  }
  return createJsonField(label, json);
}

/**
 * @param {string} label
 * @param {string} text
 * @returns {Field}
 */
export function createTextField(label, text) {
  const input = h("textarea", { rows: text.split("\n", 12).length, dir: "auto", "aria-label": label });
  input.value = text;
  return { element: input, readJson: () => JSON.stringify(input.value) };
}

/**
 * @param {string} label
 * @param {Json} json
 * @returns {Field}
 */
export function createNumberField(label, json) {
  const input = h("input", { type: "text", value: json, "aria-label": label });
  const readJson = () => {
    if (JSON_NUMBER.test(input.value.trim())) return input.value.trim();
    throw new Error(`${label} must be a number.`);
  };
  return { element: input, readJson };
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @returns {Field}
 */
export function createBooleanField(label, checked) {
  const input = h("input", { type: "checkbox", checked, "aria-label": label });
  return { element: input, readJson: () => String(input.checked) };
}

/**
 * @param {string} label
 * @param {Json} json
 * @returns {Field}
 */
export function createJsonField(label, json) {
  const text = escapeInvisibleCharacters(indentJson(json));
  const rows = text.split("\n", 12).length;
  const input = h("textarea", { class: "editor", rows, spellcheck: "false", "aria-label": label }, text);
  return {
    element: h("div", { class: "json-field" }, input, h("small", { class: "muted" }, "JSON")),
    readJson: () => validateJson(label, input.value),
  };
}

/**
 * Returns `text` unchanged if it is JSON, and otherwise throws.
 * @param {string} label
 * @param {string} text
 * @returns {Json}
 */
export function validateJson(label, text) {
  try {
    JSON.parse(text);
    return text;
  } catch (cause) {
    throw new Error(`${label} must be JSON.`, { cause });
  }
}

/**
 * @param {string} label
 * @param {[string, Json][]} entries
 * @param {number} depth
 * @returns {Field}
 */
function createObjectField(label, entries, depth) {
  const fields = entries.map(([name, json]) => ({
    name,
    ...createField(depth ? `${label}.${name}` : name, json, depth + 1),
  }));
  const rows = fields.map(({ name, element }) => [h("dt", {}, name), h("dd", {}, element)]);
  return {
    element: h("dl", { class: "arguments" }, rows),
    readJson: () => joinJsonObject(fields.map(({ name, readJson }) => [name, readJson()])),
  };
}

/**
 * @param {string} label
 * @param {Json[]} items
 * @param {number} depth
 * @returns {Field}
 */
function createListField(label, items, depth) {
  /** @type {Set<Field>} */
  const fields = new Set();
  const rows = h("div", { class: "list-field" });
  let nextIndex = 0;
  /** @param {Json} json */
  const addItem = (json) => {
    const itemLabel = `${label}[${nextIndex++}]`;
    const [field, row] = [createField(itemLabel, json, depth + 1), h("div")];
    const onclick = () => fields.delete(field) && row.remove();
    setChildren(
      row,
      field.element,
      h("button", { class: "plain", "aria-label": `Remove ${itemLabel}`, onclick }, "×"),
    );
    fields.add(field);
    rows.append(row);
  };
  items.forEach(addItem);
  const [firstItem = "null"] = items;
  const onclick = () => addItem(firstItem.startsWith('"') ? '""' : firstItem);
  return {
    element: h("div", {}, rows, h("button", { class: "plain", onclick }, `Add to ${label}`)),
    readJson: () => `[${[...fields].map((field) => field.readJson()).join(",")}]`,
  };
}
