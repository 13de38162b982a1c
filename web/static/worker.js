// Runs one job off the page's thread: the CPU references take seconds at a time.

import load, { work } from "./wgsparse.js";

self.onmessage = async ({ data: job }) => {
  try {
    await load();
    await work(JSON.stringify(job), (/** @type {unknown} */ message) => self.postMessage(message));
  } catch (error) {
    reportError(error);
  }
};
