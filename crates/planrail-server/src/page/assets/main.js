// Shows the exported run if the document has one, and otherwise the server's runs.

import { hasToken, storeToken, apiEvents } from "./api.js";
import { renderNewRunForm } from "./new-run.js";
import { getErrorMessage, setChildren, h, renderInlineCode, escapeInvisibleCharacters } from "./dom.js";
import { renderLiveRun } from "./live-run.js";
import { getRunTitle, truncateText } from "./format.js";
import { renderInbox } from "./inbox.js";
import { loadIdentity } from "./permissions.js";
import { RunView } from "./run.js";
import { renderSearch } from "./search.js";
import { renderBrand, renderSidebar } from "./sidebar.js";

const SESSION_RETRY_DELAY = 2000; // milliseconds

/** One aborts all requests that need the token, and the other those of the current route. */
let [sessionController, viewController] = [new AbortController(), new AbortController()];
const main = h("main");

function renderRoute() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (token) {
    storeToken(token);
    // Removes the token from the URL, which could be bookmarked or shared.
    history.replaceState(null, "", "#/inbox");
    return startSession();
  }
  if (!main.isConnected) return;
  viewController.abort();
  viewController = new AbortController();
  setChildren(main, renderView(viewController.signal));
  main.scrollTop = 0;
  /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]"))?.focus();
}

/** @param {AbortSignal} signal */
function renderView(signal) {
  const [, path = "", query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const parameters = new URLSearchParams(query);
  if (path.startsWith("runs/")) return renderLiveRun(path.slice("runs/".length), signal);
  if (path === "runs") return renderSearch(parameters, signal);
  return path === "new" ? renderNewRunForm() : renderInbox(parameters.get("before"), signal);
}

async function startSession() {
  [sessionController, viewController].forEach((controller) => controller.abort());
  const { signal } = (sessionController = new AbortController());
  setChildren(document.body);
  try {
    setChildren(document.body, renderSidebar(await loadIdentity(signal), signal), main);
    renderRoute();
  } catch (error) {
    if (signal.aborted) return;
    setChildren(document.body, h("p", { class: "login error" }, getErrorMessage(error)));
    setTimeout(() => signal.aborted || startSession(), SESSION_RETRY_DELAY);
  }
}

function showLoginForm() {
  [sessionController, viewController].forEach((controller) => controller.abort());
  const input = h("input", { type: "password", required: true, placeholder: "Token", "aria-label": "Token" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    storeToken(input.value.trim());
    startSession();
  };
  const form = h(
    "form",
    { class: "login", onsubmit },
    renderBrand(),
    h("p", {}, renderInlineCode("Open the link that `planrail serve` printed, or paste its token.")),
    h("div", { class: "buttons" }, input, h("button", { class: "primary" }, "Open")),
    hasToken() && h("p", { class: "error", role: "alert" }, "The server rejected that token."),
  );
  setChildren(document.body, form);
  input.focus();
}

/** @param {KeyboardEvent} event */
function handleShortcut(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  /** @type {HTMLElement[]} */
  const runs = [...document.querySelectorAll("a")].filter((link) => link.closest(".sidebar .runs"));
  const currentIndex = runs.findIndex((link) => link.ariaCurrent);
  const targets = new Map([
    ["/", document.querySelector(".timeline input")],
    ["n", document.querySelector("a[href='#/new']")],
    ["i", document.querySelector("a[href='#/inbox']")],
    ["s", document.querySelector("a[href='#/runs']")],
    ["j", runs[currentIndex + 1]],
    ["k", runs[currentIndex - 1]],
  ]);
  const target = targets.get(event.key);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
}

addEventListener("keydown", handleShortcut);
const exportedJson = document.getElementById("saved-run")?.textContent;
if (exportedJson) {
  /** @type {RunReport} */
  const report = JSON.parse(exportedJson);
  document.title = `${escapeInvisibleCharacters(truncateText(getRunTitle(report.outcome), 80))} · Planrail`;
  setChildren(main, new RunView(report, null).element);
  setChildren(document.body, main);
} else {
  apiEvents.addEventListener("unauthorized", showLoginForm);
  addEventListener("hashchange", renderRoute);
  if (location.hash.startsWith("#token=")) renderRoute();
  else if (hasToken()) startSession();
  else showLoginForm();
}
