// Keeps the tab's last run through a reload, or a visit to another page.

/** @typedef {{ verdict: string, file: string }} Kept */

const KEY = "wgsparse run";

/**
 * @param {Kept} run
 * @returns {boolean} false if the browser's storage is full or turned off
 */
export function keep({ verdict, file }) {
  try {
    // Without its indentation, the largest result file is half the size, and well within the quota.
    sessionStorage.setItem(KEY, JSON.stringify({ verdict, results: JSON.parse(file) }));
    return true;
  } catch {
    return false;
  }
}

/** @returns {Kept | undefined} */
export function recall() {
  try {
    const kept = JSON.parse(sessionStorage.getItem(KEY) ?? "null");
    return kept ? { verdict: kept.verdict, file: JSON.stringify(kept.results) } : undefined;
  } catch {
    // Storage is turned off, which `keep` reports once there is something to lose.
    return undefined;
  }
}
