// Builds an answer's elements from the tokens that the server parsed from its Markdown.

import { h, reconcileChildren } from "./dom.js";

/** The elements that take their direction from their text. */
const BIDIRECTIONAL_ELEMENTS = ["p", "h3", "h4", "ul", "ol", "td"];

/**
 * Renders `tokens` in `parent`. Unchanged blocks keep their elements, and so the selection and the scroll position.
 * @param {Element} parent
 * @param {MarkdownToken[]} tokens
 */
export function updateMarkdown(parent, tokens) {
  /** @type {{tag: keyof HTMLElementTagNameMap, start?: number, children: import("./dom.js").Children}[]} */
  const stack = [];
  /** @type {Element[]} */
  const blocks = [];
  for (const token of tokens) {
    if (token === "close") {
      const { tag = "p", start, children } = stack.pop() ?? {};
      const element = h(tag, { start, dir: BIDIRECTIONAL_ELEMENTS.includes(tag) && "auto" }, children);
      (stack.at(-1)?.children ?? blocks).push(element);
    } else if (token.open) {
      stack.push({ tag: token.open, children: [] });
    } else if (token.open_ordered_list !== undefined) {
      stack.push({ tag: "ol", start: token.open_ordered_list, children: [] });
    } else {
      stack.at(-1)?.children.push(token.link ? renderLink(token.link) : token.text);
    }
  }
  const previousBlocks = [...parent.children];
  reconcileChildren(
    parent,
    blocks.map((block, index) => {
      const previous = previousBlocks[index];
      return previous?.isEqualNode(block) ? previous : block;
    }),
  );
}

/** @param {string} url */
function renderLink(url) {
  return h("a", { href: url, target: "_blank", rel: "noreferrer", dir: "ltr" }, url);
}
