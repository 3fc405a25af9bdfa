// Builds elements. Every displayed string passes through here, so it is never markup and has no invisible characters.

/** @typedef {Node | string | number | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */

/** The sequences in which an invisible character is part of ordinary spelling. */
const VISIBLE_SEQUENCES = [
  // An emoji's joiners and variation selectors.
  /\p{Extended_Pictographic}\uFE0F?(?:\u200D\p{Extended_Pictographic}\uFE0F?)*/v,
  // One non-joiner between two letters of the Arabic script, as in Persian.
  /\u200C(?<=[\p{sc=Arabic}&&\p{L}]\p{M}{0,3}\u200C)(?=[\p{sc=Arabic}&&\p{L}])/v,
  // One joiner or non-joiner after the virama of an Indic script.
  /(?<=[\u094D\u09CD\u0A4D\u0ACD\u0B4D\u0BCD\u0C4D\u0CCD\u0D4D\u0DCA])(?:\u200C|\u200D)/v,
];
/** Captures an invisible character that is outside those sequences. */
const INVISIBLE_CHARACTER = new RegExp(
  [...VISIBLE_SEQUENCES, /([[\p{C}\p{Zl}\p{Zp}\p{DI}]--[\n\t]])/v].map(({ source }) => source).join("|"),
  "gv",
);

/**
 * Replaces control, invisible and bidirectional characters with JSON escapes, for contexts that allow only text.
 * @param {string} text
 */
export function escapeInvisibleCharacters(text) {
  /** @param {string} unit */
  const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(INVISIBLE_CHARACTER, (match, invisible) =>
    invisible ? match.split("").map(escapeUnit).join("") : match,
  );
}

/**
 * @param {Element} parent
 * @param {string} text
 */
function appendText(parent, text) {
  if (parent instanceof SVGElement) return parent.append(escapeInvisibleCharacters(text));
  let offset = 0;
  for (const { 1: invisible, index } of text.matchAll(INVISIBLE_CHARACTER)) {
    if (!invisible) continue;
    const code = invisible.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    parent.append(text.slice(offset, index), h("mark", { class: "invisible-character" }, `U+${code}`));
    offset = index + invisible.length;
  }
  parent.append(text.slice(offset));
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
function appendChild(parent, child) {
  if (Array.isArray(child)) child.forEach((item) => appendChild(parent, item));
  else if (child instanceof Node) parent.append(child);
  else if (child || child === 0) appendText(parent, String(child));
}

/** @typedef {Record<string, string | number | boolean | null | undefined | object | ((event: any) => unknown)>} Attributes */

/**
 * In `attributes`, a function is a listener, an object is the style, and `false` or a nullish value is omitted.
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (value instanceof Function) element.addEventListener(name.slice(2), (event) => value(event));
    else if (typeof value === "object") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : escapeInvisibleCharacters(String(value)));
  }
  appendChild(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} [attributes]
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} [attributes]
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} parent
 * @param {Children} children
 */
export function setChildren(parent, ...children) {
  parent.replaceChildren();
  appendChild(parent, children);
}

/** @type {WeakMap<Element, string>} */
const renderKeys = new WeakMap();

/**
 * Re-renders `parent` only if `dependencies` have changed, so that a live update preserves focus, selection and clicks.
 * @param {Element} parent
 * @param {unknown} dependencies
 * @param {() => Child} render
 */
export function renderIfChanged(parent, dependencies, render) {
  const key = JSON.stringify([dependencies]);
  if (renderKeys.get(parent) === key) return;
  renderKeys.set(parent, key);
  setChildren(parent, render());
}

/**
 * Sets the children of `parent`, without moving those that are already at the right position.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function reconcileChildren(parent, children) {
  const expected = new Set(children);
  [...parent.children].filter((child) => !expected.has(child)).forEach((child) => child.remove());
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Creates a button that is disabled while `action` runs, and shows its error in `errors`.
 * @param {string} label
 * @param {string} className
 * @param {Element} errors
 * @param {() => unknown} action
 */
export function createActionButton(label, className, errors, action) {
  const button = h("button", { type: "button", class: className }, label);
  button.addEventListener("click", async (event) => {
    // The second click of a double click may hit the next question's button, which has moved under the pointer.
    if (event.detail > 1) return;
    button.disabled = true;
    setChildren(errors);
    try {
      await action();
    } catch (error) {
      setChildren(errors, getErrorMessage(error));
      errors.scrollIntoView({ block: "nearest" });
    }
    button.disabled = false;
  });
  return button;
}

export function createErrorBox() {
  return h("p", { class: "error", role: "alert" });
}

/**
 * Makes Ctrl+Enter, or Cmd+Enter, in `element` click `button`.
 * @param {HTMLElement} element
 * @param {HTMLElement} button
 */
export function addSubmitShortcut(element, button) {
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) button.click();
  });
  return element;
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {DisplayState} state */
export function renderStateIcon(state) {
  return h("span", { class: "icon", "data-state": state, role: "img", "aria-label": state });
}

/** @param {DisplayState} state */
export function renderBadge(state) {
  return h("span", { class: "badge", "data-state": state }, h("span", { class: "icon" }), state);
}

/**
 * Renders the spans of `text` that are in backticks as `<code>`.
 * @param {string} text
 */
export function renderInlineCode(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}
