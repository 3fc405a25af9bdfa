// The links to the views, and the newest runs.

import { getJson, storeToken, poll, apiEvents } from "./api.js";
import { createErrorBox, setChildren, h, getErrorMessage, renderIfChanged } from "./dom.js";
import { RunList } from "./run-list.js";

const SIDEBAR_RUN_COUNT = 50;

export function renderBrand() {
  return h(
    "span",
    { class: "brand" },
    h("img", { alt: "", src: document.querySelector("link")?.href }),
    h("span", {}, "Planrail"),
  );
}

/**
 * @param {Identity} identity
 * @param {AbortSignal} signal
 */
export function renderSidebar({ name, roles, can_start }, signal) {
  const [list, waiting, errors] = [
    new RunList({ isDetailed: false }),
    h("span", { class: "count" }),
    createErrorBox(),
  ];
  const signOut = () => {
    storeToken(null);
    apiEvents.dispatchEvent(new Event("unauthorized"));
  };
  const element = h(
    "nav",
    { class: "sidebar" },
    renderBrand(),
    can_start && h("a", { href: "#/new" }, "New run", h("kbd", {}, "n")),
    h("a", { href: "#/inbox" }, "Inbox", waiting, h("kbd", {}, "i")),
    h("a", { href: "#/runs" }, "Runs", h("kbd", {}, "s")),
    list.element,
    errors,
    h(
      "footer",
      {},
      h("span", { title: roles.join(", ") }, name),
      h("button", { class: "plain", onclick: signOut }, "Forget the token"),
    ),
  );

  const markCurrent = () => {
    for (const link of element.querySelectorAll("a"))
      link.ariaCurrent = link.hash === location.hash.split("?")[0] ? "page" : null;
  };

  const refresh = async () => {
    try {
      /** @type {[RunSummary[], RunSummary[]]} */
      const [newestRuns, waitingRuns] = await Promise.all([
        getJson(`runs?limit=${SIDEBAR_RUN_COUNT}`, signal),
        getJson(`runs?limit=${SIDEBAR_RUN_COUNT}&status=waiting`, signal),
      ]);
      list.update(newestRuns);
      const questionCount = waitingRuns.reduce((sum, summary) => sum + summary.questions, 0);
      const label = questionCount
        ? `${questionCount}${waitingRuns.length === SIDEBAR_RUN_COUNT ? "+" : ""}`
        : "";
      renderIfChanged(waiting, label, () => label);
      document.title = label ? `(${label}) Planrail` : "Planrail";
      markCurrent();
      setChildren(errors);
    } catch (error) {
      setChildren(errors, getErrorMessage(error));
    }
  };
  poll(refresh, () => 1500, signal);
  addEventListener("hashchange", markCurrent, { signal });
  return element;
}
