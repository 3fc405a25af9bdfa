// The form that starts a run.

import { startRun } from "./api.js";
import { addSubmitShortcut, createActionButton, createErrorBox, h } from "./dom.js";

export function renderNewRunForm() {
  const goal = h("textarea", {
    rows: 3,
    dir: "auto",
    autofocus: true,
    placeholder: "What do you want done?",
  });
  const plan = h("textarea", {
    rows: 8,
    class: "editor",
    spellcheck: "false",
    placeholder: "Leave it to the model, or paste one.",
  });
  const files = h("input", { type: "file", multiple: true });
  const [review, errors] = [h("input", { type: "checkbox" }), createErrorBox()];
  const startButton = createActionButton("Start", "primary", errors, async () => {
    const [goalText, planText] = [goal, plan].map(({ value }) => (value.trim() ? value : undefined));
    const attachments = await Promise.all([...(files.files ?? [])].map(readAttachment));
    await startRun({ goal: goalText, plan: planText, review: review.checked, attachments });
  });
  const form = h(
    "div",
    { class: "content narrow new-run" },
    h("h1", {}, "New run"),
    h("label", {}, "Goal", goal),
    h("label", {}, "Plan", plan),
    h("label", {}, "Attachments", files),
    h(
      "div",
      { class: "buttons" },
      startButton,
      h("label", { class: "toggle" }, review, "Let me review each plan first"),
    ),
    errors,
  );
  return addSubmitShortcut(form, startButton);
}

/** @param {File} file */
async function readAttachment(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => (reader.onloadend = resolve));
  if (reader.error) throw new Error(`Cannot read ${file.name}.`, { cause: reader.error });
  return { name: file.name, data: String(reader.result).split(";base64,")[1] ?? "" };
}
