// Keeps a live update from putting another card's button under the pointer.

const SHIFT_LOCK_DURATION = 1000; // milliseconds

/**
 * Calls `update`, and briefly makes the buttons of each of `elements` that it moved ignore the pointer.
 * @param {HTMLElement[]} elements
 * @param {() => void} update
 */
export function lockShiftedElements(elements, update) {
  const tops = elements.map((element) => element.getBoundingClientRect().top);
  update();
  const shiftedElements = elements.filter(
    (element, index) => Math.abs(element.getBoundingClientRect().top - (tops[index] ?? 0)) > 2,
  );
  for (const element of shiftedElements) {
    const style = { pointerEvents: "none", opacity: 0.4 };
    for (const controls of element.querySelectorAll(".controls"))
      controls.animate([style, style], SHIFT_LOCK_DURATION);
  }
}

/**
 * Calls `update`, and lets `element` shrink only as far as the bottom of the viewport.
 * @param {HTMLElement} element
 * @param {() => void} update
 */
export function keepVisibleHeight(element, update) {
  const { top, height } = element.getBoundingClientRect();
  element.style.minHeight = `${Math.max(0, Math.min(height, innerHeight - top))}px`;
  update();
}
