// Starts and stops runs, and tells how they go.

/** @import { Failure, Snapshot } from "./messages" */
/** @import { Kept } from "./storage.js" */

import * as choices from "./choices.js";
import { find, make } from "./dom.js";
import { perform } from "./jobs.js";
import * as results from "./results.js";
import * as storage from "./storage.js";

const TYPING_PAUSE_MS = 300;
const VERDICTS = { done: "Finished", stopped: "Stopped", failed: "Failed" };

const start = find("start", HTMLButtonElement);
const stop = find("stop", HTMLButtonElement);
const download = find("download", HTMLButtonElement);
const copy = find("copy", HTMLButtonElement);
const copied = find("copied", HTMLElement);
const progress = find("progress", HTMLProgressElement);
const step = find("step", HTMLElement);
const status = find("status", HTMLElement);
const problem = find("problem", HTMLElement);

let surveying = new AbortController();
let running = new AbortController();
/** @type {{ mismatch: string | null } | undefined} */
let surveyed;
/** @type {Snapshot | undefined} */
let shown;

/** @param {Failure} failure */
function complain({ cause, advice }) {
  const paragraph = make("p", {}, make("strong", {}, `Problem: ${cause}`), make("br"), advice);
  if (![...problem.children].some((known) => known.isEqualNode(paragraph))) problem.append(paragraph);
}

async function survey(delay = 0) {
  surveying.abort();
  surveying = new AbortController();
  const { signal } = surveying;
  surveyed = undefined;
  choices.forgetFits();
  await new Promise((resolve) => setTimeout(resolve, delay));
  if (signal.aborted) return;
  const ending = await perform(
    { kind: "survey", choices: choices.read() },
    (news) => {
      if (news.kind === "adapter") choices.showAdapter(news);
      if (news.kind === "fit") choices.showFit(news.suite, news.fit);
      if (news.kind === "surveyed") choices.showCount((surveyed = news).mismatch);
      start.disabled = false;
    },
    signal,
  );
  if (ending.kind !== "failed") return;
  if (start.disabled) find("adapter", HTMLElement).textContent = "No adapter could be opened.";
  complain(ending);
}

/** @param {string[]} suites */
async function run(suites) {
  /** @type {string | undefined} */
  let file;
  const ending = await perform(
    { kind: "run", choices: choices.read(), suites },
    (news) => {
      if (news.kind === "snapshot") {
        // The previous run's results stay until there is something to replace them.
        if (!file) results.clear();
        file = news.snapshot.file;
        show(news.snapshot);
        keep({ verdict: VERDICTS.stopped, file });
      }
      if (news.kind !== "progress") return;
      Object.assign(progress, { max: news.cases, value: news.done });
      step.textContent = `${news.done + 1} of ${news.cases}: ${news.title}`;
    },
    running.signal,
  );
  if (ending.kind === "failed") complain(ending);
  const verdict = VERDICTS[ending.kind];
  if (!file) {
    status.textContent = `${verdict}: no case was done.${shown ? " These are the previous run's results." : ""}`;
    return;
  }
  keep({ verdict, file });
  step.textContent = "Comparing the results";
  await review({ verdict, file });
}

/** @param {Snapshot} snapshot */
function show(snapshot) {
  shown = snapshot;
  download.disabled = false;
  find("sharing", HTMLElement).hidden = !snapshot.score;
  copied.textContent = "";
  results.showRows(snapshot);
}

/** @param {Kept} kept */
function keep(kept) {
  if (storage.keep(kept)) return;
  complain({ cause: "the browser does not let this page store its results", advice: "Download them before you leave." });
}

/** @param {Kept} kept */
async function review({ verdict, file }) {
  const ending = await perform({ kind: "review", file }, (news) => {
    if (news.kind !== "review") return;
    show(news.review.snapshot);
    if (news.review.plots) results.showPlots(news.review.plots);
  });
  if (ending.kind === "failed") complain(ending);
  if (shown?.failure) complain({ cause: shown.failure, advice: "Download the results, and report them." });
  if (shown) status.textContent = `${verdict}: ${shown.tally}.`;
}

/** @param {boolean} isRunning */
function showRunning(isRunning) {
  // Run and Stop are two buttons, so that the second click of a double click finds a disabled one.
  start.disabled = isRunning;
  stop.disabled = !isRunning;
  choices.lock(isRunning);
  progress.hidden = !isRunning;
  progress.removeAttribute("value");
  step.textContent = "";
}

/** @param {SubmitEvent} event */
async function submit(event) {
  event.preventDefault();
  problem.replaceChildren();
  const suites = choices.chosenSuites();
  if (suites.length === 0 && choices.read().preset !== "score") {
    return complain({ cause: "there is no case to run", advice: "Tick a suite, or change the sizes or the filter." });
  }
  // A survey would compete for the CPU.
  surveying.abort();
  running = new AbortController();
  status.textContent = "Running.";
  // The choices are read before they are locked, which hides them from the form's data.
  const ended = run(suites);
  showRunning(true);
  await ended;
  showRunning(false);
  if (!surveyed) await survey();
}

download.addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([shown?.file ?? ""], { type: "application/json" }));
  make("a", { href, download: "wgsparse-results.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

copy.addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(shown?.score?.markdown ?? "");
    copied.textContent = "Copied.";
  } catch (error) {
    copied.textContent = `The browser did not allow it (${error}).`;
  }
});

find("adapter", HTMLElement).textContent = "Looking for an adapter…";
// Before Run works, so that an old run cannot be shown over a new one.
const kept = storage.recall();
if (kept) await review(kept);

choices.form.addEventListener("submit", submit);
choices.form.addEventListener("input", () => problem.replaceChildren());
stop.addEventListener("click", () => running.abort());
// A browser may freeze a page that was left, and a sample that went on afterwards would be wrong.
addEventListener("pagehide", () => running.abort());
find("sizes", HTMLElement).addEventListener("change", () => survey());
find("filter", HTMLElement).addEventListener("input", () => survey(TYPING_PAUSE_MS));
find("suites", HTMLElement).addEventListener("change", () => surveyed && choices.showCount(surveyed.mismatch));
await survey();
