// The browser and the helpers that the test files share.

import { after } from "node:test";
import { Site, launchBrowser } from "./harness.js";

export const browser = await launchBrowser();
after(() => browser.close());

export const PHONE = { viewport: { width: 390, height: 800 }, hasTouch: true, isMobile: true };

export async function startSite(t, options) {
  const site = await Site.start(options);
  t.after(() => site.stop());
  return site;
}

export const clickButton = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const waitForState = (page, state) => page.locator(`.title .badge[data-state=${state}]`).waitFor();
export const getTexts = (page, selector) => page.locator(selector).allTextContents();
export const waitForText = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** Accepts or dismisses the dialog that clicking the button `name` opens, and returns its message. */
export async function clickAndConfirm(page, name, response = "accept") {
  const message = page.waitForEvent("dialog").then(async (dialog) => {
    await dialog[response]();
    return dialog.message();
  });
  await clickButton(page, name);
  return message;
}
