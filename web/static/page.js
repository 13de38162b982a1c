// Starts and stops runs, and tells how they go.

/** @import { Failure, Snapshot } from "./messages" */

import * as choices from "./choices.js";
import { find, make } from "./dom.js";
import { perform } from "./jobs.js";
import * as results from "./results.js";

const start = find("start", HTMLButtonElement);
const download = find("download", HTMLButtonElement);
const progress = find("progress", HTMLProgressElement);
const step = find("step", HTMLElement);
const status = find("status", HTMLElement);
const problem = find("problem", HTMLElement);

let surveying = new AbortController();
/** @type {AbortController | undefined} */
let running;
/** @type {Snapshot | undefined} */
let latest;

/** @param {Failure} failure */
function complain({ cause, advice }) {
  problem.append(make("p", {}, make("strong", {}, `Problem: ${cause}`), make("br"), advice));
}

async function survey() {
  surveying.abort();
  surveying = new AbortController();
  choices.forgetFits();
  problem.replaceChildren();
  const ending = await perform(
    { kind: "survey", choices: choices.read() },
    (news) => {
      if (news.kind === "adapter") choices.showAdapter(news);
      if (news.kind === "fit") choices.showFit(news.suite, news.fit);
      start.disabled = false;
    },
    surveying.signal,
  );
  if (ending.kind !== "failed") return;
  if (start.disabled) find("adapter", HTMLElement).textContent = "No adapter could be opened.";
  complain(ending);
}

/** @param {AbortSignal} signal */
async function run(signal) {
  const job = /** @type {const} */ ({ kind: "run", choices: choices.read(), suites: choices.chosenSuites() });
  problem.replaceChildren();
  if (job.suites.length === 0) {
    return complain({ cause: "there is no case to run", advice: "Tick a suite, or change the sizes or the filter." });
  }

  // A survey would compete for the CPU.
  surveying.abort();
  choices.lock(true);
  results.clear();
  keep(undefined);
  status.textContent = "Running.";
  progress.removeAttribute("value");
  const ending = await perform(
    job,
    (news) => {
      if (news.kind === "snapshot") keep(news.snapshot);
      if (news.kind !== "progress") return;
      Object.assign(progress, { max: news.cases, value: news.done });
      step.textContent = `${news.done + 1} of ${news.cases}: ${news.title}`;
    },
    signal,
  );
  if (ending.kind === "failed") complain(ending);
  if (latest?.failure) complain({ cause: latest.failure, advice: "Download the results, and report them." });
  if (latest && job.choices.preset !== "check") await plot(latest.file);
  const verdict = { done: "Finished", stopped: "Stopped", failed: "Failed" }[ending.kind];
  status.textContent = `${verdict}: ${latest?.tally ?? "no case was done"}.`;
}

/** @param {Snapshot | undefined} snapshot */
function keep(snapshot) {
  latest = snapshot;
  download.disabled = !snapshot;
  if (snapshot) results.showRows(snapshot);
}

/** @param {string} file */
async function plot(file) {
  step.textContent = "Drawing the plots";
  const ending = await perform({ kind: "plot", file }, (news) => news.kind === "plots" && results.showPlots(news.plots));
  if (ending.kind === "failed") complain(ending);
}

// One button starts and stops, so that it keeps the keyboard's focus.
choices.form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  running = new AbortController();
  start.textContent = "Stop";
  progress.hidden = false;
  await run(running.signal);
  running = undefined;
  choices.lock(false);
  start.textContent = "Run";
  step.textContent = "";
  progress.hidden = true;
});

find("sizes", HTMLElement).addEventListener("change", survey);

download.addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([latest?.file ?? ""], { type: "application/json" }));
  make("a", { href, download: "wgsparse-results.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

find("adapter", HTMLElement).textContent = "Looking for an adapter…";
await survey();
