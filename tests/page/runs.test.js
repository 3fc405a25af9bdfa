// Finding runs, and reading their answers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import {
  PHONE,
  browser,
  clickAndConfirm,
  clickButton,
  getTexts,
  startSite,
  waitForState,
  waitForText,
} from "./fixtures.js";

const createTextJob = (text) => ({ plan: 'return param("text", "")', params: { text } });

test("runs are searched by words, status and date", async (t) => {
  const site = await startSite(t);
  site.runCli("run", "--plan", site.writeFile("weekly.py", 'return "Jaipur is booked"'));
  await site.runJob({ plan: "return hotel('Agra', 2)" });
  await site.runJob(createTextJob("Agra is booked"));
  const page = await site.openView(browser, "runs", { ...PHONE, timezoneId: "Pacific/Kiritimati" });
  const waitForTitles = async (...patterns) => {
    await page.waitForFunction(
      (count) => document.querySelectorAll("main .runs a").length === count,
      patterns.length,
    );
    const titles = await getTexts(page, "main .runs bdi");
    patterns.forEach((pattern, index) => assert.match(titles[index], pattern));
  };
  await waitForTitles(/Agra is booked/, /no hotels/, /^weekly/);
  assert.match(await page.locator("main .runs small").last().textContent(), /\b20\d\d\b/);
  await page.getByLabel("Words").fill("agra");
  await waitForTitles(/booked/, /no hotels/);
  await page.getByLabel("Status").selectOption("failed");
  await waitForTitles(/no hotels/);

  const { started } = (await site.callApi("runs?status=failed"))[0];
  const formatDate = (dayOffset) =>
    new Date(started / 1000 + dayOffset * 86_400_000).toLocaleDateString("sv", {
      timeZone: "Pacific/Kiritimati",
    });
  await page.getByLabel("From").fill(formatDate(1));
  await waitForText(page, "main", "No run matches");
  await page.getByLabel("From").fill(formatDate(0));
  await page.getByLabel("To", { exact: true }).fill(formatDate(0));
  await waitForTitles(/no hotels/);
  await page.reload();
  await waitForTitles(/no hotels/);
  await page.getByLabel("To", { exact: true }).fill(formatDate(-1));
  await waitForText(page, "main", "No run matches");
});

test("the inbox and the search reach every run by pages", async (t) => {
  const site = await startSite(t);
  const runs = [];
  for (let index = 0; index < 52; index++) runs.unshift(await site.runJob({ plan: `put("k", ${index})` }));
  const page = await site.openView(browser, "inbox");
  for (const offset of [0, 20, 40]) {
    if (offset) await page.getByRole("link", { name: "Older" }).click();
    await waitForText(page, ".groups", runs[offset]);
    const expected = runs.slice(offset, offset + 20).map((run) => `Run ${run}`);
    assert.deepEqual(await getTexts(page, ".groups h2"), expected);
  }
  assert.deepEqual(await getTexts(page, "a.button"), ["Newest"]);
  await page.keyboard.press("s");
  await clickButton(page, "Older runs");
  await waitForText(page, "main .runs", runs.at(-1));
  assert.equal(await page.locator("main .runs a").count(), 52);
});

test("an answer is Markdown with no HTML, images or hidden links, served or exported", async (t) => {
  const site = await startSite(t);
  const run = await site.runJob(
    createTextJob(`# Trip

3. **Book** \`<i>\` <b>now</b>

| City | Rs |
|---|---|
| Jaipur | 10 |

<img src=x onerror=alert(1)>

[https://bank.example](https://bänk.example/?q=1) ![map](https://a.example/map.png) [run](javascript:alert(1)) <https://b.example/>

${">".repeat(5000)} deep`),
  );
  const exported = await site.createPage(browser);
  await exported.goto(pathToFileURL(site.writeFile("run.html", site.runCli("show", run, "--html"))).href);
  for (const page of [await site.openView(browser, `runs/${run}`), exported]) {
    await waitForState(page, "done");
    const answer = page.locator(".markdown");
    assert.deepEqual(await getTexts(answer, "h3, ol[start='3'] > li, strong, td"), [
      "Trip",
      "Book <i> <b>now</b>",
      "Book",
      "City",
      "Rs",
      "Jaipur",
      "10",
    ]);
    const urls = ["https://xn--bnk-qla.example/?q=1", "https://a.example/map.png", "https://b.example/"];
    assert.deepEqual(await getTexts(answer, "a"), urls);
    assert.deepEqual(await answer.locator("a").evaluateAll((links) => links.map((link) => link.href)), urls);
    assert.match(
      await answer.textContent(),
      /<img src=x.*run \(javascript:alert\(1\)\) https:\/\/b.example\/deep$/s,
    );
    assert.deepEqual(
      [await answer.locator("img, b, i").count(), await answer.locator("blockquote").count()],
      [0, 32],
    );
  }
});

test("a streaming answer has its full height, and keeps the scroll position", async (t) => {
  const answer = Array.from({ length: 3000 }, (_, index) => `**Line** ${index}`).join("\n\n");
  const site = await startSite(t, { replies: [answer], modelFlags: ["--tokens-per-s", "150"] });
  const { run } = await site.callApi("runs", { goal: "List them", plan: "return list_orders(2)" });
  const page = await site.openView(browser, `runs/${run}`, PHONE);
  const lines = page.locator(".markdown strong");
  await lines.nth(50).waitFor();
  const scroller = page.locator(".run > .content");
  await scroller.evaluate((element) => (element.scrollTop = 600));
  await lines.nth((await lines.count()) + 20).waitFor();
  assert.equal(await scroller.evaluate((element) => element.scrollTop), 600);
  assert.ok((await page.getByLabel("Answer").boundingBox()).height > 1500);
});

test("the running time continues after a reload", async (t) => {
  const site = await startSite(t);
  const { run } = await site.callApi("runs", { plan: "return echo(1, 600000)" });
  const page = await site.openView(browser, `runs/${run}`);
  const time = page.locator(".metrics dd").first();
  const twoSecondsOrMore = /^([2-9]|\d\d)(\.\d+)? s|min/;
  await time.filter({ hasText: twoSecondsOrMore }).waitFor();
  await page.reload();
  assert.match(await time.textContent(), twoSecondsOrMore);
});

test("joiners that belong to a word's spelling are not marked, and others are", async (t) => {
  const site = await startSite(t);
  const words = "می\u200cخواهم کتاب\u200cها ශ්\u200dරී";
  const plan = 'send_email("a@a.com", param("text", ""))';
  const run = await site.runJob({ plan, params: { text: `${words} a\u200cb ب\u200c\u200cب` } });
  const page = await site.openView(browser, `runs/${run}`);
  await waitForState(page, "waiting");
  assert.equal((await getTexts(page, ".card dd"))[1], `${words} aU+200Cb بU+200CU+200Cب`);
});

test("a run shows its log, and can be retried and followed up", async (t) => {
  const site = await startSite(t, { replies: ['return "Second answer"'] });
  const plan = 'print("step <1>")\nput("k", param("n", 1))\nreturn "First answer"';
  const run = await site.runJob({ plan, params: { n: 7 }, allow: ["put"] });
  const page = await site.openView(browser, `runs/${run}`);
  assert.equal((await page.locator(".log pre").textContent()).trim(), "step <1>");
  assert.match(await clickAndConfirm(page, "Retry"), /may repeat/);
  await page.getByRole("link", { name: "First run of the conversation" }).waitFor();
  await waitForState(page, "done");
  assert.deepEqual(
    site.listCalls("put").map(({ value }) => value),
    [7, 7],
  );

  await page.getByLabel("Follow-up").fill("And then?");
  await clickButton(page, "Follow up");
  await waitForText(page, "[aria-label=Answer]", "Second answer");
  await page.getByRole("link", { name: "First run of the conversation" }).click();
  await waitForText(page, "[aria-label=Answer]", "First answer");
});

test("an attached image is in the transcript of the model call that read it", async (t) => {
  const site = await startSite(t, { replies: ["A blank page."] });
  const page = await site.openView(browser, "new");
  await page.getByRole("textbox", { name: "Plan" }).fill('return ask("What is this?", attachments[0])');
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 8, height: 8 } });
  await page.getByLabel("Attachments").setInputFiles({ name: "shot.png", mimeType: "image/png", buffer });
  await clickButton(page, "Start");
  await waitForState(page, "done");
  await page.locator(".timeline .row.model").click();
  const getWidth = (image) => image.decode().then(() => image.naturalWidth);
  assert.equal(await page.locator(".details img").evaluate(getWidth), 8);
});
