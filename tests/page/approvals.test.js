// What the page tells an approver must match what the tool server receives.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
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
import { PROJECT } from "./harness.js";

const formatMailPlan = (numbers, domain = "a.com") =>
  `for i in ${numbers}: send_email(f"user{i}@${domain}", f"Hello {i}")`;
const BATCH_PLAN = formatMailPlan("range(1, 21)");
const listNumbers = (count, ...excluded) =>
  Array.from({ length: count }, (_, index) => index + 1).filter((number) => !excluded.includes(number));
const listRecipients = (site) => site.listCalls("send_email").map(({ to }) => to);
const toRecipient = (number) => `user${number}@a.com`;
const getCard = (page, number) =>
  page.locator(".card", { has: page.locator("dd", { hasText: toRecipient(number) }) });
const waitForHistory = (page, text) => waitForText(page, ".history > summary", text);
const waitForRunEnd = (page) => page.getByRole("button", { name: "Clear finished runs" }).waitFor();

async function openCard(page, number) {
  await clickButton(page, `Open call ${number}`);
  return getCard(page, number);
}

async function denyWithNote(card, note) {
  await card.getByLabel("Note to the planner").fill(note);
  await clickButton(card, "Deny");
}

test("approving all but one call, then denying it with a note, sends the others", async (t) => {
  const site = await startSite(t, { replies: ['return "finished"', "Sent."] });
  await site.runJob({ goal: "Greet the users", plan: BATCH_PLAN });
  const page = await site.openView(browser, "inbox");
  await page.getByLabel("Include call 3", { exact: true }).uncheck();
  await clickButton(page, "Approve 19 of 20");
  await waitForHistory(page, /2 sent.*17 queued/);
  assert.deepEqual(listRecipients(site), [1, 2].map(toRecipient));

  await denyWithNote(getCard(page, 3), "not this one");
  await waitForHistory(page, /19 sent.*1 denied/);
  assert.deepEqual(listRecipients(site), listNumbers(20, 3).map(toRecipient));
});

test("a denial with no note warns of the queued calls, and lists them as not sent", async (t) => {
  const site = await startSite(t);
  const run = await site.runJob({ plan: BATCH_PLAN });
  const page = await site.openView(browser, `runs/${run}`);
  await page.getByLabel("Include call 3", { exact: true }).uncheck();
  await clickButton(page, "Approve 19 of 20");
  await waitForHistory(page, "17 queued");
  assert.match(await clickAndConfirm(page, "Deny"), /17 approved calls will NOT be sent/);
  await waitForState(page, "failed");
  await page.reload();
  await waitForHistory(page, /17 NOT sent.*2 sent.*1 denied/);
  assert.match(
    await page.locator(".history details").first().innerText(),
    /NOT sent.*user4@.*Approved by admin/s,
  );
  assert.equal(listRecipients(site).length, 2);
});

test("an approved edit is sent once after a replan", async (t) => {
  const site = await startSite(t, { replies: [formatMailPlan("[1] + list(range(3, 21))"), "Sent."] });
  await site.runJob({ goal: "Greet the users", plan: BATCH_PLAN });
  const page = await site.openView(browser, "inbox");
  const card = await openCard(page, 4);
  await clickButton(card, "Edit");
  await card.getByLabel("body").fill("Edited");
  await clickButton(card, "Approve the edit");
  await waitForHistory(page, "1 queued");
  await denyWithNote(await openCard(page, 2), "leave out user 2");
  await page
    .locator(".batch", { hasText: "plan 2" })
    .getByRole("button", { name: /Approve all/ })
    .click();
  await waitForRunEnd(page);
  await waitForHistory(page, /^Decisions19 sent1 moved to a later plan1 denied/);
  const mails = site.listCalls("send_email");
  assert.deepEqual(
    mails.filter(({ to }) => to === toRecipient(4)),
    [{ to: toRecipient(4), body: "Edited" }],
  );
  assert.deepEqual(listRecipients(site).sort(), listNumbers(20, 2).map(toRecipient).sort());
});

test("an open edit survives the approval of another card", async (t) => {
  const site = await startSite(t, { toolFlags: ["--delay-ms", "1500"] });
  await site.runJob({ plan: formatMailPlan("range(1, 4)") });
  const page = await site.openView(browser, "inbox");
  await clickButton(getCard(page, 2), "Edit");
  await page.getByLabel("body").fill("Edited");
  await clickButton(getCard(page, 1), "Approve");
  await waitForHistory(page, "1 sending");
  assert.deepEqual([await page.locator(".card").count(), await getTexts(page, "main .empty")], [2, [""]]);
  await waitForHistory(page, "1 sent");
  assert.deepEqual(listRecipients(site), [toRecipient(1)]);
  await clickButton(page, "Approve the edit");
  await waitForHistory(page, "2 sent");
  assert.equal(site.listCalls("send_email")[1].body, "Edited");
});

for (const count of [2, 5]) {
  test(`clicks on one point reach only one run's ${count} cards`, async (t) => {
    const site = await startSite(t);
    await site.runJob({ plan: formatMailPlan(`range(1, ${count + 1})`, "other.com") });
    await site.runJob({ plan: formatMailPlan(`range(1, ${count + 1})`) });
    const page = await site.openView(browser, "inbox");
    const { x, y } = await getCard(page, 1)
      .getByRole("button", { name: "Approve", exact: true })
      .boundingBox();
    for (const number of listNumbers(count)) {
      await page.mouse.click(x + 10, y + 10);
      await waitForHistory(page, `${number} sent`);
    }
    await waitForRunEnd(page);
    const isButton = ([left, top]) => Boolean(document.elementFromPoint(left, top).closest("button"));
    assert.equal(await page.evaluate(isButton, [x + 10, y + 10]), false);
    assert.deepEqual(listRecipients(site), listNumbers(count).map(toRecipient));
  });
}

test("a denial that loses to another user's approval leaves a message", async (t) => {
  const site = await startSite(t);
  const { run, waiting } = await site.callApi("runs?wait=true", { plan: formatMailPlan("[1]") });
  const token = site.createToken("ann", "approver");
  const page = await site.openView(browser, "inbox");
  await page.route("**/deny", async (route) => {
    await site.callApi(`runs/${run}/approve?wait=true`, { ids: [waiting[0].id] }, token);
    await route.continue();
  });
  await clickButton(page, "Deny");
  await waitForText(page, ".card [role=alert]", /NOT applied.*already approved by ann/);
  await waitForRunEnd(page);
  await page.waitForResponse("**/inbox?*");
  assert.deepEqual(await getTexts(page, ".card :is(h3, .effect)"), ["Approved by ann", "sent"]);
  assert.match(await page.locator(".card [role=alert]").textContent(), /NOT applied/);
  await clickButton(page, "Dismiss");
  assert.equal(await page.locator(".card").count(), 0);
});

test("a card that another user decides keeps its position", async (t) => {
  const site = await startSite(t);
  const { run, waiting } = await site.callApi("runs?wait=true", { plan: formatMailPlan("[1, 2]") });
  const page = await site.openView(browser, "inbox");
  const { y } = await getCard(page, 2).boundingBox();
  await site.callApi(`runs/${run}/skip?wait=true`, { ids: [waiting[0].id] });
  await waitForText(page, ".card.closed", "Skipped by admin");
  assert.ok(Math.abs((await getCard(page, 2).boundingBox()).y - y) < 3);
  await site.callApi(`runs/${run}/cancel`, {});
  await waitForText(page, ".card.closed", "Not sent, because its plan stopped");
  assert.deepEqual(listRecipients(site), []);
});

test("a note blocks every approval of its call", async (t) => {
  const site = await startSite(t);
  await site.runJob({ plan: BATCH_PLAN });
  const page = await site.openView(browser, "inbox");
  const card = await openCard(page, 7);
  await card.getByLabel("Note to the planner").fill("do not send");
  await clickButton(card, "Approve");
  await waitForText(page, ".card [role=alert]", "do not send");
  await clickButton(await openCard(page, 1), "Allow tool for this run");
  await getCard(page, 1).getByText("do not send").waitFor();
  await clickButton(page, "Approve all 20");
  await waitForText(page, ".batch [role=alert]", /Nothing was sent.*user7@a.com.*do not send/);
  assert.deepEqual(listRecipients(site), []);

  await clickButton(card, "Skip");
  await clickButton(page, "Approve all 19");
  await waitForHistory(page, /19 sent.*1 skipped/);
  assert.deepEqual(listRecipients(site), listNumbers(20, 7).map(toRecipient));
});

test("a batch shows its shared arguments once, and fits a phone", async (t) => {
  const site = await startSite(t);
  await site.runJob({ plan: 'for i in range(60): send_email(f"user{i}@a.com", "Hello")\nput("k", 1)' });
  const page = await site.openView(browser, "inbox", PHONE);
  await waitForText(page, ".batch header", /60 calls to.*send_email.*asked .*(now|ago)/);
  assert.deepEqual(await getTexts(page, ".batch :is(dt, dd, th)"), ["body", "Hello", "#", "to", "State"]);
  for (const selector of ["main", ".table", "html"])
    assert.ok(await page.locator(selector).evaluate((element) => element.scrollWidth <= element.clientWidth));
  assert.match(await clickAndConfirm(page, "Approve all 61"), /10 calls that the page does not show/);
  await waitForHistory(page, "61 sent");
  assert.equal(listRecipients(site).length, 60);
});

test("a tool that is allowed for one run asks in the next", async (t) => {
  const site = await startSite(t);
  const page = await site.openView(browser, `runs/${await site.runJob({ plan: BATCH_PLAN })}`);
  await clickAndConfirm(page, "Allow tool for this run");
  await waitForHistory(page, "20 sent");
  assert.equal((await site.callApi("runs?wait=true", { plan: BATCH_PLAN })).status, "waiting");
  assert.equal(listRecipients(site).length, 20);
});

test("the form changes only the edited arguments, and keeps their types", async (t) => {
  const site = await startSite(t);
  const value =
    '{"id": 12345678901234567890123, "size": 1, "on": False, "tags": ["a", "b"], "text": "x\\r\\ny"}';
  const run = await site.runJob({ plan: `put("k", ${value})\nreturn get("k")` });
  const page = await site.openView(browser, `runs/${run}`);
  await clickButton(page, "Edit");
  await page.getByLabel("value.size").fill("two");
  await clickButton(page, "Approve the edit");
  await waitForText(page, ".card [role=alert]", "value.size must be a number");
  await page.getByLabel("value.size").fill("2");
  await page.getByLabel("value.on").check();
  await clickButton(page, "Remove value.tags[0]");
  await clickButton(page, "Add to value.tags");
  await page.getByRole("textbox", { name: "value.tags[2]" }).fill('"c"');
  await clickButton(page, "Approve the edit");
  await waitForState(page, "done");
  const expected =
    '{"id":12345678901234567890123,"size":2,"on":true,"tags":["b","\\"c\\""],"text":"x\\r\\ny"}';
  assert.equal((await page.locator(".markdown pre").textContent()).replaceAll(" ", ""), expected);
});

test("each role gets only the controls that it may use", async (t) => {
  const site = await startSite(t);
  const [requester, approver] = [site.createToken("bob", "requester"), site.createToken("ann", "approver")];
  const { run } = await site.callApi("runs?wait=true", { plan: formatMailPlan("[1]") }, requester);
  const requesterPage = await site.openView(browser, `runs/${run}`, { token: requester });
  await waitForText(requesterPage, ".card", "needs an approver");
  assert.deepEqual(await getTexts(requesterPage, ".card button"), ["Deny"]);

  const approverPage = await site.openView(browser, `runs/${run}`, { token: approver });
  await clickButton(approverPage, "Approve");
  await waitForState(approverPage, "done");
  assert.equal(await approverPage.locator(":is(a[href='#/new'], .follow-up, .title button)").count(), 0);
  await waitForText(requesterPage, ".card", "Approved by ann");
  await requesterPage.getByRole("button", { name: "Follow up" }).waitFor();
});

test("a server's question is answered in a form, or declined", async (t) => {
  const command = join(
    process.env.PLANRAIL_TEST_SERVERS ?? join(PROJECT, ".test-servers"),
    "python/bin/python",
  );
  const args = [join(PROJECT, "tests/it/interactive_server.py"), "stdio", "legacy"];
  const site = await startSite(t, {
    config: { mcpServers: { air: { command, args, startup_seconds: 120 } } },
  });
  const run = await site.runJob({ plan: 'return f"{book("A1")}, {book("B2")}"', allow: ["book"] });
  const page = await site.openView(browser, `runs/${run}`);
  await waitForText(page, ".card", /air.book.*Which seat on A1\?.*How many seats/);
  await clickButton(page, "Send to the server");
  await waitForText(page, ".card [role=alert]", "Side is required");
  await page.getByLabel("Side").selectOption("aisle");
  await page.getByLabel("Count").fill("2");
  await clickButton(page, "Send to the server");
  await clickButton(page.locator(".card", { hasText: "B2" }), "Decline");
  await waitForText(page, "[aria-label=Answer]", "A1 aisle 2, decline");
});
