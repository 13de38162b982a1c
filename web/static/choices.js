// The form: the adapter, the sizes, and the suites with how much of each fits.

/** @import { Adapter, Choices, Fit } from "./messages" */

import { find, make } from "./dom.js";

export const form = find("choices", HTMLFormElement);

const count = find("count", HTMLElement);

/** @type {Map<string, { box: HTMLInputElement, fit: HTMLElement, fitting: number }>} */
const suites = new Map();

/** @returns {Choices} */
export function read() {
  const values = new FormData(form);
  const products = [/Firefox\/\d+/, /Edg\/\d+/, /Chrome\/\d+/, /Version\/.*Safari/];
  return {
    preset: String(values.get("preset")),
    filter: String(values.get("filter")),
    memoryBytes: Number(values.get("memory")) * 2 ** 30,
    browser: products.map((product) => navigator.userAgent.match(product)?.[0]).find(Boolean) ?? "",
  };
}

export function chosenSuites() {
  return [...suites].filter(([, { box }]) => box.checked && !box.disabled).map(([name]) => name);
}

/** @param {boolean} isLocked */
export function lock(isLocked) {
  for (const group of form.querySelectorAll("fieldset")) group.disabled = isLocked;
}

/** @param {Adapter} adapter */
export function showAdapter(adapter) {
  const sentences = [
    `Adapter: ${adapter.name}.`,
    adapter.isSoftware ? "It runs on the CPU; turn on hardware acceleration to measure the GPU." : "",
    adapter.hasTimestamps ? "" : "It has no timestamps, so times are by the wall clock.",
  ];
  find("adapter", HTMLElement).textContent = sentences.join(" ").trim();
  for (const name of adapter.suites.filter((name) => !suites.has(name))) {
    const parts = { box: make("input", { type: "checkbox", value: name, checked: true }), fit: make("small") };
    find("suites", HTMLElement).append(make("label", {}, parts.box, make("span", {}, `${name} `, parts.fit)));
    suites.set(name, { ...parts, fitting: 0 });
  }
}

// The old text keeps its room, since a click on Run is lost if the button moves under it.
export function forgetFits() {
  count.className = "";
  count.textContent = "Counting the cases…";
  for (const { box, fit } of suites.values()) {
    box.disabled = false;
    fit.style.visibility = "hidden";
  }
}

/**
 * @param {string} suite
 * @param {Fit} fit
 */
export function showFit(suite, { cases, fitting, obstacle }) {
  const parts = suites.get(suite);
  if (!parts) return;
  parts.fitting = fitting;
  parts.box.disabled = fitting === 0;
  parts.fit.style.visibility = "";
  parts.fit.textContent = obstacle ? `${fitting} of ${cases} cases fit (${obstacle})` : `${cases} cases`;
}

/** @param {string | null} mismatch why the filter matches no case of any suite */
export function showCount(mismatch) {
  const cases = [...suites.values()].reduce((sum, { box, fitting }) => sum + (box.checked ? fitting : 0), 0);
  const obstacle = mismatch ?? "no ticked suite has a case that matches and fits.";
  count.className = cases ? "" : "wrong";
  count.textContent = cases ? `Cases to run: ${cases}.` : `Nothing to run: ${obstacle}`;
}
