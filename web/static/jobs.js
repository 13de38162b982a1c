// Gives each job a worker of its own. Ending a worker is the one sure way to stop it and free its memory.

/** @import { Ending, Job, News } from "./messages" */

/**
 * @param {Job} job
 * @param {(news: News) => void} listen
 * @param {AbortSignal} [signal] stops the job
 * @returns {Promise<Ending>}
 */
export function perform(job, listen, signal) {
  return new Promise((resolve) => {
    const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    /** @param {Ending} ending */
    const end = (ending) => {
      worker.onmessage = null;
      worker.terminate();
      resolve(ending);
    };
    signal?.addEventListener("abort", () => end({ kind: "stopped" }));
    worker.onmessage = ({ data }) => (data.kind === "done" || data.kind === "failed" ? end(data) : listen(data));
    worker.onerror = (event) => {
      event.preventDefault();
      end({ kind: "failed", ...explain(event.message ?? "the worker could not be loaded") });
    };
    worker.postMessage(job);
  });
}

/** @param {string} cause */
function explain(cause) {
  // Rust reports its own panics. What else traps is an allocation that failed.
  return /unreachable|memory/i.test(cause)
    ? { cause: `the tab ran out of memory (${cause})`, advice: "Close other tabs, or choose smaller sizes." }
    : { cause, advice: "Check that the server has all of the page's files, and reload it in a current browser." };
}
