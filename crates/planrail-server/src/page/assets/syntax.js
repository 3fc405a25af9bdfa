// Highlights plans, and formats JSON without parsing it, which preserves each number's digits and the key order.

import { h } from "./dom.js";
import { truncateText } from "./format.js";

const PLAN_TOKEN =
  /(?<comment>#.*)|(?<string>[fr]{0,2}(?:"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?))|(?<keyword>\b(?:if|elif|else|for|in|not|and|or|is|return|assert|try|except|as|break|continue|pass|lambda|import)\b)|(?<literal>\b(?:\d[\w.]*|True|False|None|true|false|null)\b)|(?<callee>\w+(?=\())|\w+|[^]/gu;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[{}[\],:]|[^\s"{}[\],:]+/g;

/** Past this depth lines are not indented further, so the output's size is linear in the input's. */
const MAX_INDENT_DEPTH = 16;

/** @param {string} line */
export function highlightLine(line) {
  /** @type {(string | HTMLElement)[]} */
  const parts = [""];
  for (const { 0: text, groups } of line.matchAll(PLAN_TOKEN)) {
    const kind = Object.keys(groups ?? {}).find((name) => groups?.[name]);
    if (kind) parts.push(h("span", { class: kind }, text), "");
    else parts[parts.length - 1] += text;
  }
  return parts;
}

/** @param {Json} json */
export function indentJson(json) {
  let [text, depth, previous] = ["", 0, ""];
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    const [isAfterOpening, isClosing] = [
      previous === "{" || previous === "[",
      token === "}" || token === "]",
    ];
    depth += Number(isAfterOpening) - Number(isClosing);
    if (previous === "," || isAfterOpening !== isClosing)
      text += `\n${"  ".repeat(Math.min(depth, MAX_INDENT_DEPTH))}`;
    text += token === ":" ? ": " : token;
    previous = token;
  }
  return text;
}

/**
 * Returns an object's keys, each with its value's JSON text. If `json` is truncated, so is the final value.
 * @param {Json} json
 * @returns {[string, Json][]}
 */
export function splitJsonObject(json) {
  /** @type {[string, Json][]} */
  const entries = [];
  let [depth, previous] = [0, ""];
  /** @type {[string, Json] | null} */
  let field = null;
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    if (token === "}" || token === "]") depth -= 1;
    if (depth === 0 || (depth === 1 && token === ",")) field = null;
    else if (field) field[1] += token;
    else if (token === ":") entries.push((field = [JSON.parse(previous), ""]));
    if (token === "{" || token === "[") depth += 1;
    previous = token;
  }
  return entries;
}

/**
 * Returns the JSON text of each item of an array.
 * @param {Json} json
 * @returns {Json[]}
 */
export function splitJsonArray(json) {
  const items = [""];
  let depth = 0;
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    if (token === "}" || token === "]") depth -= 1;
    if (depth === 1 && token === ",") items.push("");
    else if (depth > 0) items[items.length - 1] += token;
    if (token === "{" || token === "[") depth += 1;
  }
  return items.filter(Boolean);
}

/**
 * The inverse of `splitJsonObject`.
 * @param {[string, Json][]} entries
 * @returns {Json}
 */
export function joinJsonObject(entries) {
  return `{${entries.map(([name, value]) => `${JSON.stringify(name)}:${value}`).join(",")}}`;
}

/**
 * Returns a preview of a call's arguments, without their names.
 * @param {Json} args
 */
export function formatArgumentPreview(args) {
  const values = splitJsonObject(args.slice(0, 300)).map(([, value]) => value);
  return truncateText(values.join(", "), 100);
}

/**
 * Renders a value in full. A string is shown unescaped, between quotation marks that CSS adds.
 * @param {Json} json
 */
export function renderValue(json) {
  if (json.startsWith('"')) return h("pre", { class: "value" }, h("q", { dir: "auto" }, JSON.parse(json)));
  return h("pre", { class: "value" }, indentJson(json));
}

/**
 * Renders every argument in full.
 * @param {Json} json
 */
export function renderArguments(json) {
  const rows = splitJsonObject(json).map(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, renderValue(value)),
  ]);
  return rows.length ? h("dl", { class: "arguments" }, rows) : h("p", { class: "muted" }, "No arguments");
}
