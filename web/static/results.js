// Shows the score, tables and plots. Their contents come from the same code as the command's.

/** @import { Block, Column, Plot, Snapshot } from "./messages" */

import { find, make } from "./dom.js";

const score = find("score", HTMLElement);
const tables = find("tables", HTMLElement);
const plots = find("plots", HTMLElement);
const notes = find("notes", HTMLElement);

/** @type {Map<string, { scroller: HTMLElement, details: HTMLElement }>} */
const shown = new Map();

export function clear() {
  shown.clear();
  for (const part of [score, tables, plots, notes]) part.replaceChildren();
}

/** @param {Snapshot} snapshot */
export function showRows(snapshot) {
  notes.replaceChildren(...items(snapshot.notes));
  score.replaceChildren(...(snapshot.score?.blocks.flatMap(scorePart) ?? []));
  for (const { suite, blocks } of snapshot.tables) {
    // Only the insides are replaced, so that the focus and the scroll position stay.
    const { scroller, details } = shown.get(suite) ?? addSuite(suite);
    scroller.replaceChildren(...blocks.flatMap((block) => (block.table ? [table(block.table.columns)] : [])));
    details.replaceChildren(...items(blocks.flatMap((block) => block.lines ?? [])));
  }
}

/** @param {Plot[]} drawn */
export function showPlots(drawn) {
  const explanation = drawn.length
    ? "Each dot is one case in the variant that users run: the H200's median time over this one's. The H200 ran " +
      "natively on Vulkan, with its matrix units, which this page cannot use."
    : "No case of this run matches the stored H200 run. For a comparison, run the score or the full benchmark.";
  const figures = drawn.map(({ name, svg }, place) => {
    const image = make("img", { alt: name, src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
    return place === 0 ? scrolling(name, image) : image;
  });
  plots.replaceChildren(make("h3", {}, "Beside an H200"), make("p", {}, explanation), ...figures);
}

/**
 * @param {Block} block
 * @returns {HTMLElement[]}
 */
function scorePart({ heading, lines = [], table: grid }) {
  if (heading) return [make("h3", {}, heading)];
  return grid ? [scrolling("score", table(grid.columns))] : lines.map((line) => make("p", {}, line));
}

/** @param {string} suite */
function addSuite(suite) {
  const parts = { scroller: scrolling(`${suite} results`), details: make("ul") };
  const folded = make("details", {}, make("summary", {}, `Settings and notes of ${suite}`), parts.details);
  tables.append(make("h3", {}, suite), parts.scroller, folded);
  shown.set(suite, parts);
  return parts;
}

/**
 * @param {string} label
 * @param {Node[]} children
 */
function scrolling(label, ...children) {
  return make("div", { className: "scrolls", tabIndex: 0, role: "region", ariaLabel: label }, ...children);
}

/** @param {string[]} lines */
function items(lines) {
  return lines.map((line) => make("li", {}, line));
}

/** @param {Column[]} columns */
function table(columns) {
  /** @param {Column} column */
  const aligned = (column) => ({ className: column.is_numeric ? "number" : "" });
  const head = make("tr", {}, ...columns.map((column) => make("th", aligned(column), column.title)));
  const rows = columns[0].cells.map((_, row) =>
    make("tr", {}, ...columns.map((column) => make("td", aligned(column), column.cells[row]))),
  );
  return make("table", {}, make("thead", {}, head), make("tbody", {}, ...rows));
}
