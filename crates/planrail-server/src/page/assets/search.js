// Searches runs by words, status and date. The URL holds the criteria, so that Back and a reload keep them.

import { getJson } from "./api.js";
import { createActionButton, createErrorBox, getErrorMessage, h, setChildren } from "./dom.js";
import { RunList } from "./run-list.js";

const SEARCH_PAGE_SIZE = 50;
const SEARCH_DELAY = 200; // milliseconds after the last input

/**
 * @param {URLSearchParams} criteria
 * @param {AbortSignal} signal
 */
export function renderSearch(criteria, signal) {
  const statuses = ["running", "waiting", "done", "failed"].map((status) => h("option", {}, status));
  const inputs = {
    q: h("input", {
      type: "search",
      autofocus: matchMedia("(pointer: fine)").matches,
      dir: "auto",
      placeholder: "In the goal, plan name, answer or error",
    }),
    status: h("select", {}, h("option", { value: "" }, "any"), statuses),
    from: h("input", { type: "date", max: "9999-12-31" }),
    to: h("input", { type: "date", max: "9999-12-31" }),
  };
  Object.entries(inputs).forEach(([name, input]) => (input.value = criteria.get(name) ?? ""));
  const [list, errors, hint] = [
    new RunList({ isDetailed: true }),
    createErrorBox(),
    h("p", { class: "empty" }),
  ];
  /** @type {RunSummary[]} */
  let summaries = [];
  let controller = new AbortController();

  /** @param {RunSummary[]} newerRuns The runs of the pages that are already loaded. */
  const loadPage = async (newerRuns) => {
    controller.abort();
    controller = new AbortController();
    const pageSignal = AbortSignal.any([signal, controller.signal]);
    const query = toSearchParams({
      q: inputs.q.value.trim(),
      status: inputs.status.value,
      since: getMidnight(inputs.from.value, 0),
      until: getMidnight(inputs.to.value, 1),
      before: newerRuns.at(-1)?.run,
      limit: `${SEARCH_PAGE_SIZE + 1}`,
    });
    try {
      /** @type {RunSummary[]} */
      const page = await getJson(`runs?${query}`, pageSignal);
      list.update((summaries = [...newerRuns, ...page.slice(0, SEARCH_PAGE_SIZE)]));
      olderButton.hidden = page.length <= SEARCH_PAGE_SIZE;
      setChildren(hint, !summaries.length && "No run matches.");
      setChildren(errors);
    } catch (error) {
      if (!pageSignal.aborted) setChildren(errors, getErrorMessage(error));
    }
  };
  const olderButton = createActionButton("Older runs", "", errors, () => loadPage(summaries));
  olderButton.hidden = true;

  let timer = 0;
  const oninput = () => {
    const values = Object.entries(inputs).map(([name, input]) => [name, input.value]);
    history.replaceState(null, "", `#/runs?${toSearchParams(Object.fromEntries(values))}`);
    olderButton.hidden = true;
    clearTimeout(timer);
    timer = setTimeout(() => loadPage([]), SEARCH_DELAY);
  };
  loadPage([]);
  const labels = Object.entries({
    Words: inputs.q,
    Status: inputs.status,
    From: inputs.from,
    To: inputs.to,
  }).map(([label, input]) => h("label", {}, label, input));
  const form = h("search", { oninput }, labels);
  return h(
    "div",
    { class: "content narrow" },
    h("h1", {}, "Runs"),
    form,
    errors,
    list.element,
    hint,
    olderButton,
  );
}

/** @param {Record<string, string | undefined>} values Empty ones are omitted. */
function toSearchParams(values) {
  return new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : [])),
  );
}

/**
 * Returns the local midnight that is `dayOffset` days after the start of `date`, in RFC 3339.
 * @param {string} date `YYYY-MM-DD`, or empty.
 * @param {number} dayOffset
 */
function getMidnight(date, dayOffset) {
  const midnight = new Date(`${date}T00:00`);
  midnight.setDate(midnight.getDate() + dayOffset);
  // A year that is still being typed, such as 0020, is ignored.
  return midnight.getTime() > 0 ? midnight.toISOString() : undefined;
}
