// Captures docs/run-page.md from a real run on the rig.

import { join } from "node:path";
import { PROJECT, Site, launchBrowser } from "./harness.js";
import { GOAL, REPLIES } from "./trip-fixture.js";

const modelFlags = ["--first-token-ms", "250", "--tokens-per-s", "220"];
const site = await Site.start({
  replies: REPLIES,
  modelFlags,
  toolFlags: ["--festival", "--delay-ms", "900"],
});
const browser = await launchBrowser();
try {
  await site.runJob({
    plan: "late = [o.id for o in list_orders(20) if order(o.id).late]\nreturn f'{len(late)} orders are late'",
  });
  await site.runJob({ plan: "return hotel('Agra', 2)" });
  await site.runJob({ plan: "send_email(listing('lake').contact, 'Is breakfast included?')" });
  const { run, waiting } = await site.callApi("runs?wait=true", { goal: GOAL });
  await site.callApi(`runs/${run}/approve?wait=true`, { ids: [waiting[0].id] });
  const page = await site.openView(browser, `runs/${run}`, { viewport: { width: 1440, height: 1220 } });
  await page.locator(".runs a[aria-current]").waitFor();
  await page.locator(".node").first().waitFor();
  await page.screenshot({ path: join(PROJECT, "docs/run-page.png") });
} finally {
  await browser.close();
  await site.stop();
}
