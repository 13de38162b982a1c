// Serves the built page on localhost, and opens it in headless Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, extname, join } from "node:path";
import { chromium } from "playwright-core";

const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".wasm": "application/wasm" };
const FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic"];

function required(name) {
  assert.ok(process.env[name], `${name} is not set; scripts/test-web.sh runs these tests`);
  return process.env[name];
}

/** `prelude` runs in the worker before its own code, to break WebGPU. */
async function serve(prelude) {
  const server = createServer(async (request, response) => {
    const name = basename(request.url) || "index.html";
    try {
      const file = await readFile(join(required("WGSPARSE_TEST_SITE"), name));
      response.writeHead(200, { "content-type": TYPES[extname(name)] });
      response.end(name === "worker.js" && prelude ? `(${prelude})();\n${file}` : file);
    } catch {
      response.writeHead(404).end();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** Gives `use` the page, and returns what it does. Fails if the page logs an error, or asks for anything but its own files. */
export async function visit({ prelude, width = 1200 }, use) {
  const server = await serve(prelude);
  const origin = `http://127.0.0.1:${server.address().port}/`;
  const browser = await chromium.launch({
    executablePath: required("WGSPARSE_TEST_BROWSER"),
    args: FLAGS,
    chromiumSandbox: false,
  });
  try {
    const page = await browser.newPage({ viewport: { width, height: 800 }, permissions: ["clipboard-read", "clipboard-write"] });
    const faults = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.context().on("request", (request) => {
      const isOwn = request.method() === "GET" && request.url().startsWith(origin) && !request.url().includes("?");
      if (!isOwn) faults.push(`${request.method()} ${request.url()}`);
    });
    await page.goto(origin);
    const outcome = await use(page);
    assert.deepEqual(faults, []);
    return outcome;
  } finally {
    await browser.close();
    server.close();
  }
}

/** Chooses a preset of the suites and, unless all are wanted, some suites. */
export async function choose(page, preset, suites) {
  await page.locator("#start:enabled").waitFor();
  await page.check(`[name=preset][value=${preset}]`);
  // Not by clicks: the survey may disable a box at any moment.
  const tick = (boxes, names) => boxes.forEach((box) => (box.checked = names.includes(box.value)));
  if (suites) await page.getByRole("checkbox").evaluateAll(tick, suites);
}

/** The status line, once the run has ended. */
export async function ending(page, timeout) {
  const status = page.locator("#status", { hasText: /^(Finished|Stopped|Failed)/ });
  await status.waitFor({ timeout });
  return status.textContent();
}

/** The results that `press` downloads, and what the command's `report` and `compare` make of them. */
export async function download(page, press = () => page.click("#download")) {
  const directory = await mkdtemp(join(tmpdir(), "wgsparse-"));
  const [file, html] = ["results.json", "report.html"].map((name) => join(directory, name));
  const command = (...words) => execFileSync(required("WGSPARSE_TEST_COMMAND"), words, { encoding: "utf8" });
  try {
    const [downloaded] = await Promise.all([page.waitForEvent("download"), press()]);
    await downloaded.saveAs(file);
    const results = JSON.parse(await readFile(file, "utf8"));
    command("report", file, "--html", html);
    const comparison = results.preset === "check" ? "" : command("compare", file, file);
    return { results, report: await readFile(html, "utf8"), comparison };
  } finally {
    await rm(directory, { recursive: true });
  }
}
