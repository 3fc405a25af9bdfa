// Runs `planrail serve` on the rig's tool server and scripted model, and opens its page in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const PROJECT = join(import.meta.dirname, "../..");
const { PLANRAIL, CHROMIUM, PATH } = process.env;
const TIMEOUT_MS = 120_000;

export function launchBrowser() {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
  ];
  return chromium.launch({ executablePath: CHROMIUM, args });
}

export class Site {
  directory = mkdtempSync(join(tmpdir(), "planrail-page-"));
  #options = { cwd: this.directory, env: { PATH, PLANRAIL_HOME: join(this.directory, "home") } };
  #children = [];
  #contexts = [];
  #pageErrors = [];
  #server;
  #config;

  static async start({ replies = [], modelFlags = [], toolFlags = [], config = {} } = {}) {
    const site = new Site();
    site.writeFile("ledger.jsonl", "");
    site.writeFile("replies.json", JSON.stringify(replies.map((text) => ({ text }))));
    const [, base_url] = await site.#spawn("python3", [
      join(PROJECT, "rig/model_server.py"),
      "replies.json",
      ...modelFlags,
    ]);
    site.#config = {
      mcpServers: {
        rig: {
          command: "python3",
          args: [join(PROJECT, "rig/tool_server.py"), "--ledger", "ledger.jsonl", ...toolFlags],
        },
      },
      model: { provider: "openai", name: "scripted", base_url, prices: { input: 3, output: 15 } },
      limits: { tool_calls: 20_000 },
    };
    site.updateConfig(config);
    await site.startServer();
    return site;
  }

  /** Replaces these top-level keys of the config file. */
  updateConfig(config) {
    this.writeFile("planrail.json", JSON.stringify(Object.assign(this.#config, config)));
  }

  /** Starts the server, on its previous port if it has one. */
  async startServer() {
    const port = this.url ? new URL(this.url).port : "0";
    const [server, line] = await this.#spawn(PLANRAIL, ["serve", "--json", "--port", port]);
    this.#server = server;
    Object.assign(this, JSON.parse(line));
  }

  async killServer() {
    this.#server.kill("SIGKILL");
    await once(this.#server, "exit");
  }

  async restartServer() {
    await this.killServer();
    await this.startServer();
  }

  writeFile(name, text) {
    writeFileSync(join(this.directory, name), text);
    return join(this.directory, name);
  }

  /** Returns the arguments of each call to `tool` that the tool server has received. */
  listCalls(tool) {
    const lines = readFileSync(join(this.directory, "ledger.jsonl"), "utf8").split("\n").filter(Boolean);
    const entries = lines.map((line) => JSON.parse(line));
    return entries.filter((entry) => entry.event === "start" && entry.tool === tool).map(({ args }) => args);
  }

  /** Creates a named token, and returns it. */
  createToken(name, role) {
    return JSON.parse(this.runCli("token", "create", name, "--role", role, "--json")).token;
  }

  runCli(...args) {
    return execFileSync(PLANRAIL, args, {
      ...this.#options,
      encoding: "utf8",
      maxBuffer: 1 << 28,
      stdio: "pipe",
    });
  }

  async callApi(path, body, token = this.token) {
    const headers = { Authorization: `Bearer ${token}`, Connection: "close" };
    const response = await fetch(`${this.url}/api/${path}`, {
      headers,
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
    });
    const reply = await response.json();
    assert.ok(response.ok, reply.error);
    return reply;
  }

  /** Runs a job until it stops, and returns the run id. */
  async runJob(job) {
    return (await this.callApi("runs?wait=true", job)).run;
  }

  /** Creates a blank page. An exception, a CSP violation or a request to another origin fails the test. */
  async createPage(browser, options) {
    const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
    this.#contexts.push(context);
    context.setDefaultTimeout(TIMEOUT_MS);
    const page = await context.newPage();
    page.on("pageerror", (error) => this.#pageErrors.push(error.stack));
    page.on(
      "console",
      (message) => /Content.Security|Trusted/.test(message.text()) && this.#pageErrors.push(message.text()),
    );
    page.on("request", (request) => {
      if (!request.url().startsWith(this.url) && !request.url().startsWith("file:"))
        this.#pageErrors.push(request.url());
    });
    return page;
  }

  /** Creates a page that has the token, and navigates to `view`. */
  async openView(browser, view, { token = this.token, ...options } = {}) {
    const page = await this.createPage(browser, options);
    await page.goto(`${this.url}/#token=${token}`);
    await page.goto(`${this.url}/#/${view}`);
    return page;
  }

  async stop() {
    await Promise.all(this.#contexts.map((context) => context.close()));
    const alive = this.#children.filter((child) => child.kill());
    await Promise.all(alive.map((child) => once(child, "exit")));
    rmSync(this.directory, { recursive: true });
    assert.deepEqual(this.#pageErrors, []);
  }

  /** Starts a program, and waits for its first line. */
  async #spawn(program, args) {
    const child = spawn(program, args, { ...this.#options, stdio: ["ignore", "pipe", "inherit"] });
    this.#children.push(child);
    for await (const line of createInterface(child.stdout)) return [child, line];
    throw new Error(`${program} printed nothing`);
  }
}
