// A list of any length that has elements only for the visible rows.

import { setChildren, h } from "./dom.js";

const ROW_HEIGHT = 26;
const OVERSCAN_ROWS = 6;

/** @template T */
export class VirtualList {
  /** @type {T[]} */
  #items = [];
  #activeIndex = -1;
  #rows = h("div", { class: "rows" });
  #name;
  #render;
  #onSelect;

  /**
   * @param {string} name
   * @param {(item: T) => HTMLElement} render
   * @param {(item: T) => void} onSelect Called for a click, and for keyboard navigation.
   */
  constructor(name, render, onSelect) {
    this.#name = name;
    this.#render = render;
    this.#onSelect = onSelect;
    this.element = h("div", { class: "list", role: "listbox", tabindex: 0, "aria-label": name }, this.#rows);
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => this.#handleKey(event));
    // Uses `mousedown` and the position, since a live update may replace the row before `mouseup`.
    this.#rows.addEventListener("mousedown", (event) => {
      const index = Math.floor((event.clientY - this.#rows.getBoundingClientRect().top) / ROW_HEIGHT);
      if (event.button === 0) this.#activate(index);
    });
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** @param {T[]} items */
  update(items) {
    this.#items = items;
    this.#rows.style.height = `${items.length * ROW_HEIGHT}px`;
    this.draw();
  }

  /**
   * Unless the active item satisfies `matches`, scrolls to the earliest item that does.
   * @param {(item: T) => boolean} matches
   */
  scrollToMatch(matches) {
    const current = this.#items[this.#activeIndex];
    const index = current !== undefined && matches(current) ? -1 : this.#items.findIndex(matches);
    if (index >= 0) this.#moveTo(index);
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const firstIndex = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - OVERSCAN_ROWS);
    const visibleItems = this.#items.slice(
      firstIndex,
      Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + OVERSCAN_ROWS,
    );
    const rows = visibleItems.map((item, offset) => {
      const [row, index] = [this.#render(item), firstIndex + offset];
      Object.assign(row, { id: `${this.#name}-${index}`, role: "option" });
      Object.assign(row, { ariaPosInSet: index + 1, ariaSetSize: this.#items.length });
      row.classList.toggle("active", index === this.#activeIndex);
      return row;
    });
    this.#rows.style.paddingTop = `${firstIndex * ROW_HEIGHT}px`;
    setChildren(this.#rows, rows);
    this.element.setAttribute("aria-activedescendant", rows[this.#activeIndex - firstIndex]?.id ?? "");
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const pageSize = Math.floor(this.element.clientHeight / ROW_HEIGHT);
    const offsets = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: pageSize,
      PageUp: -pageSize,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
    };
    const offset = new Map(Object.entries(offsets)).get(event.key);
    if (offset === undefined) return;
    event.preventDefault();
    this.#activate(Math.max(0, Math.min(this.#items.length - 1, this.#activeIndex + offset)));
  }

  /** @param {number} index */
  #activate(index) {
    const item = this.#items[index];
    if (item === undefined) return;
    this.#moveTo(index);
    this.#onSelect(item);
    this.draw();
  }

  /** @param {number} index */
  #moveTo(index) {
    this.#activeIndex = index;
    const [top, { scrollTop, clientHeight }] = [index * ROW_HEIGHT, this.element];
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
  }
}
