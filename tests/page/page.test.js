// The page, in Chromium, against the real server.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { browser, clickButton, getTexts, startSite, waitForState, waitForText } from "./fixtures.js";
import { PROJECT } from "./harness.js";
import { GOAL, REPLIES } from "./trip-fixture.js";

test("the page requires the token and removes it from the URL", async (t) => {
  const site = await startSite(t);
  const page = await site.createPage(browser);
  await page.goto(site.url);
  await page.getByLabel("Token").fill("not-the-right-token");
  await clickButton(page, "Open");
  await waitForText(page, "[role=alert]", "rejected");
  await page.goto(`${site.url}/#token=${site.token}`);
  await waitForText(page, "main", "Nothing is waiting");
  assert.equal(page.url(), `${site.url}/#/inbox`);
  await page.reload();
  await clickButton(page, "Forget the token");
  await page.getByLabel("Token").waitFor();
  assert.equal(await page.evaluate(() => localStorage.length), 0);
});

test("a goal is started, replanned, approved and answered", async (t) => {
  const site = await startSite(t, { replies: REPLIES, toolFlags: ["--festival"] });
  const page = await site.openView(browser, "new");
  await page.getByLabel("Goal").fill(GOAL);
  await clickButton(page, "Start");
  await waitForState(page, "waiting");
  assert.deepEqual(await getTexts(page, ".card dd"), ["family@example.com", "The trip costs Rs 35,200"]);
  assert.deepEqual(await getTexts(page, ".change-counts span"), ["2 added", "1 dropped", "1 kept"]);
  assert.deepEqual(await getTexts(page, ".row.dropped code"), ['udaipur = hotel("Udaipur", 3)']);
  assert.equal(await page.locator(".node").count(), 6);
  await clickButton(page, "Approve");
  await waitForState(page, "done");
  assert.match(await page.getByLabel("Answer").textContent(), /Rs 35,200/);
  assert.ok((await getTexts(page, ".metrics dt")).includes("Cost"));

  await clickButton(page, "Plan 1");
  assert.deepEqual(await getTexts(page, ".source .state"), [
    "kept",
    "kept",
    "failed",
    "kept",
    "replaced",
    "replaced",
    "",
  ]);
  await page.locator(".node[data-state=failed]").click();
  assert.match(await page.locator(".details .error").textContent(), /no Udaipur rooms/);
  assert.equal(await page.locator("[aria-selected=true]").count(), 2);
});

test("a failed run can be resumed with ReAct", async (t) => {
  const site = await startSite(t, { replies: ['give_up("no way")', "It can be done after all."] });
  const page = await site.openView(browser, `runs/${await site.runJob({ goal: "Try" })}`);
  await waitForText(page, "[aria-label=Error]", "no way");
  await clickButton(page, "Resume with ReAct");
  await waitForText(page, "[aria-label=Answer]", "after all");
});

test("the timeline shows concurrent calls live until the run is cancelled", async (t) => {
  const site = await startSite(t);
  const { run } = await site.callApi("runs", {
    plan: "return [echo(n, 600000) for n in range(3)] + [echo('quick')]",
  });
  const page = await site.openView(browser, `runs/${run}`);
  await page.locator(".bar[data-state=done]").waitFor();
  assert.equal(await page.locator(".bar[data-state=running]").count(), 3);
  assert.match(await page.locator(".metrics").textContent(), /Most in flight4/);
  const first = await page.locator(".time").first().textContent();
  await page.waitForFunction((previous) => document.querySelector(".time").textContent !== previous, first);
  page.once("dialog", (dialog) => dialog.accept());
  await clickButton(page, "Cancel run");
  await waitForState(page, "failed");
  assert.equal(await page.locator(".bar[data-state=running]").count(), 0);
});

test("tool text is not parsed as HTML and has no invisible characters, served or exported", async (t) => {
  const site = await startSite(t);
  const markup = "</script><!--<img src=x onerror=alert(1)><script>alert(2)</script>";
  const plan = `body = echo(param("text", ""))  # <b>\u202e</b>
put("k", {"z": 12345678901234567890123, "1": echo("1.10")})
send_email("pay\u200bpal@example.com", body)`;
  const run = await site.runJob({
    goal: markup,
    plan,
    params: { text: `${markup}a\u202eb\x1b\u{e0041} 👩\u200d💻` },
  });
  const served = await site.openView(browser, `runs/${run}`);
  const saved = await site.createPage(browser);
  await saved.goto(pathToFileURL(site.writeFile("run.html", site.runCli("show", run, "--html"))).href);

  for (const page of [served, saved]) {
    await waitForState(page, "waiting");
    assert.deepEqual(await getTexts(page, ".card dd"), [
      "k",
      '{\n  "z": 12345678901234567890123,\n  "1": 1.10\n}',
      "payU+200Bpal@example.com",
      `${markup}aU+202EbU+001BU+E0041 👩\u200d💻`,
    ]);
    await page.locator(".timeline .row").first().click();
    assert.equal(await page.locator("h1").textContent(), markup);
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
    assert.doesNotMatch(await page.locator("main").textContent(), /[\u202e\u200b\u{e0041}]/u);
  }
  assert.equal(await saved.getByRole("button", { name: /Approve|Cancel/ }).count(), 0);
});

test("the inbox accepts edits, batches, denials, answers and reviews", async (t) => {
  const site = await startSite(t);
  const page = await site.openView(browser, "inbox");
  const submitJob = async (job) => {
    const run = await site.runJob(job);
    await waitForText(page, ".groups", run);
    return async () => {
      await clickButton(page, "Clear finished runs");
      return site.callApi(`runs/${run}?wait=true`);
    };
  };

  let waitForOutcome = await submitJob({ plan: "put('k', 1)\nreturn get('k')" });
  await clickButton(page, "Edit");
  await clickButton(page, "Edit as JSON");
  await page.getByLabel("Arguments").fill('{"key": "k"}');
  await clickButton(page, "Approve the edit");
  await waitForText(page, ".card .error", "value");
  await page.getByLabel("Arguments").fill('{"key": "k", "value": 2}');
  await clickButton(page, "Approve the edit");
  assert.equal((await waitForOutcome()).value, 2);

  waitForOutcome = await submitJob({ plan: "return [put('k', n) for n in range(3)]" });
  await waitForText(page, ".count", "3");
  await clickButton(page, "Approve all 3");
  assert.deepEqual((await waitForOutcome()).value, ["stored", "stored", "stored"]);

  waitForOutcome = await submitJob({ plan: "put('k', 1)" });
  await page.getByLabel("Note to the planner").fill("not today");
  await clickButton(page, "Deny");
  assert.match((await waitForOutcome()).error, /not today/);

  waitForOutcome = await submitJob({ plan: "return ask_user('Which city?')" });
  await page.getByLabel("Your answer").fill("Jaipur");
  await page.keyboard.press("Enter");
  assert.equal((await waitForOutcome()).value, "Jaipur");

  waitForOutcome = await submitJob({ plan: "return echo(7)", review: true });
  await waitForText(page, ".card", "return echo(7)");
  await clickButton(page, "Approve");
  assert.equal((await waitForOutcome()).value, 7);
});

test("an open page survives a server crash and resolves the write with an unknown outcome", async (t) => {
  const site = await startSite(t);
  const { run } = await site.callApi("runs", { plan: "return put('k', 1, 600000)", allow: ["put"] });
  const page = await site.openView(browser, `runs/${run}`);
  await waitForState(page, "running");
  while (!site.listCalls("put").length) await page.waitForTimeout(20);
  await site.killServer();
  await waitForText(page, ".sidebar", "cannot be reached");
  await site.startServer();
  await page.getByLabel("Its result").fill("12345678901234567890123");
  await clickButton(page, "It took effect");
  await waitForText(page, ".result", "12345678901234567890123");
});

test("a write with an unknown outcome is not called unsent when its run is cancelled", async (t) => {
  const site = await startSite(t);
  const { run } = await site.callApi("runs", { plan: "return put('k', 1, 600000)", allow: ["put"] });
  const page = await site.openView(browser, `runs/${run}`);
  while (!site.listCalls("put").length) await page.waitForTimeout(20);
  await site.restartServer();
  await page.getByLabel("Its result").waitFor();
  await site.callApi(`runs/${run}/cancel`, {});
  await waitForText(page, ".card.closed .effect", "outcome unknown");
});

/** The config of a server whose session has a selected database, which is initially `database`. */
function createDatabaseConfig(database) {
  const args = [join(PROJECT, "tests/it/sessions/database_server.py"), "calls.jsonl"];
  return { mcpServers: { db: { command: "python3", args, env: { DATABASE: database } } } };
}

function listClearedDatabases(site) {
  const path = join(site.directory, "calls.jsonl");
  const lines = existsSync(path) ? readFileSync(path, "utf8").trim().split("\n") : [];
  return lines.map((line) => JSON.parse(line).args.database);
}

test("after a lost session, a call is denied, sent, or sent with the server saved as stateless", async (t) => {
  const site = await startSite(t, { config: createDatabaseConfig("live") });
  const readStateful = () =>
    JSON.parse(readFileSync(join(site.directory, "planrail.json"))).mcpServers.db.stateful;
  for (const [button, state, clearedDatabases, stateful] of [
    ["Deny", "failed", [], undefined],
    ["Send it", "done", ["live"], undefined],
    ["Send it; this server keeps no state", "done", ["live", "live"], false],
  ]) {
    const run = await site.runJob({
      plan: "use_database('staging')\nclear_table('users')",
      allow: ["use_database"],
    });
    await site.restartServer();
    const page = await site.openView(browser, `runs/${run}`);
    await clickButton(page, "Approve");
    const card = page.getByRole("article", { name: "Send this call in a new server session?" });
    await card.waitFor();
    assert.deepEqual(await getTexts(card, "header code, dd"), ["db.clear_table", "users"]);
    await clickButton(card, button);
    await waitForState(page, state);
    assert.deepEqual([listClearedDatabases(site), readStateful()], [clearedDatabases, stateful]);
  }
});

test("a call to a changed server is sent only after its own confirmation", async (t) => {
  const site = await startSite(t, { config: createDatabaseConfig("staging") });
  const run = await site.runJob({ plan: "clear_table('users')" });
  site.updateConfig(createDatabaseConfig("live"));
  await site.restartServer();
  const page = await site.openView(browser, `runs/${run}`);
  await clickButton(page, "Approve");
  const card = page.getByRole("article", { name: "Send this call to a changed server?" });
  await card.waitFor();
  assert.deepEqual(await getTexts(card, "button"), ["Send it", "Deny"]);
  assert.deepEqual(listClearedDatabases(site), []);
  await clickButton(card, "Send it");
  await waitForState(page, "done");
  assert.deepEqual(listClearedDatabases(site), ["live"]);
});

test("a run that reached a limit is resumed after the limit is raised", async (t) => {
  const site = await startSite(t, { config: { limits: { tool_calls: 2 } } });
  const run = await site.runJob({ plan: "return [echo(n) for n in echo([1, 2, 3])]" });
  site.updateConfig({ limits: { tool_calls: 10 } });
  await site.restartServer();
  const page = await site.openView(browser, `runs/${run}`);
  await waitForState(page, "failed");
  await clickButton(page, "Resume");
  await waitForState(page, "done");
});

test("a model call shows its request and reply, served or exported", async (t) => {
  const site = await startSite(t, { replies: ["return echo('<b>pong</b>')", "It said pong."] });
  const run = await site.runJob({ goal: "Send a ping" });
  const exported = await site.createPage(browser);
  await exported.goto(pathToFileURL(site.writeFile("run.html", site.runCli("show", run, "--html"))).href);
  for (const page of [await site.openView(browser, `runs/${run}`), exported]) {
    await page.locator(".timeline .row.model").first().click();
    await waitForText(page, "[aria-label=User]", "Send a ping");
    await waitForText(page, "[aria-label='System prompt']", "send_email(");
    assert.deepEqual(await getTexts(page, "[aria-label=Reply] pre"), ["return echo('<b>pong</b>')"]);
  }
});

test("a model call that failed is shown as failed, with its error", async (t) => {
  const site = await startSite(t);
  const page = await site.openView(browser, `runs/${await site.runJob({ goal: "The script has no reply" })}`);
  await page.locator(".timeline .row.model", { has: page.locator(".icon[data-state=failed]") }).click();
  await page.locator(".details [aria-label=Error]").waitFor();
});

test("the page works with the keyboard only, in dark mode, at a phone's width", async (t) => {
  const site = await startSite(t);
  await site.runJob({ plan: readFileSync(join(PROJECT, "examples/plans/trip.json"), "utf8") });
  const page = await site.openView(browser, "inbox", {
    colorScheme: "dark",
    viewport: { width: 390, height: 800 },
  });
  await page.locator(".runs a").waitFor({ state: "attached" });
  await page.keyboard.press("j");
  await waitForState(page, "done");
  assert.equal(await page.locator(".source .row").count(), 5);
  await page.keyboard.type("/udaipur");
  for (const key of ["Tab", "ArrowDown"]) await page.keyboard.press(key);
  assert.equal(await page.locator("[aria-label=Result] pre").textContent(), "18000");
  await page.keyboard.press("Escape");
  assert.ok(await page.locator(".details").isHidden());
  assert.ok(await page.locator(".content").evaluate((content) => content.scrollWidth <= innerWidth));
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(13, 15, 21)");
});

test("with 10,000 steps only visible rows are rendered and every step is reachable", async (t) => {
  const site = await startSite(t);
  const formatLine = (_, n) => `s${n} = echo(${n < 100 ? n : `s${n - 100} + 100`})`;
  const run = await site.runJob({
    plan: `${Array.from({ length: 10_000 }, formatLine).join("\n")}\nreturn s9999`,
  });
  const page = await site.openView(browser, "inbox");
  const measureTime = async (label, action) => {
    const startTime = performance.now();
    await action();
    t.diagnostic(`${label}: ${Math.round(performance.now() - startTime)} ms`);
  };
  await measureTime("open", async () => {
    await page.goto(`${site.url}/#/runs/${run}`);
    await waitForText(page, ".timeline header", "10,000 calls");
  });
  await page.getByRole("listbox", { name: "Lines" }).press("End");
  await measureTime("select a step", async () => {
    await page.keyboard.press("ArrowUp");
    assert.equal(await page.locator("[aria-label=Result] pre").textContent(), "9999");
  });
  assert.match(await page.locator(".node.highlighted").textContent(), /s9999/);
  await measureTime("filter", async () => {
    await page.getByLabel("Filter calls").fill("7777");
    await waitForText(page, ".timeline header", "1 of 10,000");
  });
  assert.ok((await page.locator("*").count()) < 1500);
});

test("the commands in docs/run-page.md work", async (t) => {
  const site = await startSite(t);
  const markdown = readFileSync(join(PROJECT, "docs/run-page.md"), "utf8");
  const run = await site.runJob({ plan: /```python\n([^`]+)```/.exec(markdown)[1] });
  const [html, mermaid] = [...markdown.matchAll(/^planrail (show \$RUN --\w+)/gm)].map(([, line]) =>
    site.runCli(...line.replace("$RUN", run).split(" ")),
  );
  assert.equal(mermaid, /```mermaid\n([^`]+)```/.exec(markdown)[1]);
  const page = await site.createPage(browser);
  await page.goto(pathToFileURL(site.writeFile("run.html", html)).href);
  await waitForState(page, "waiting");
});
