// A table that sorts by any column, and redraws only the rows that have changed.

import { button, el, fill } from "../dom.js";
import { whole } from "../format.js";

const PAGE_ROWS = 100; // more are drawn as the table's end is scrolled into view
const words = new Intl.Collator(undefined, { numeric: true });

export class Table {
  #columns;
  #key;
  #order;
  #rows = [];
  #drawn = new Map(); // by key: the row as it was drawn, and its element
  #shown = PAGE_ROWS;
  #body = el("tbody");
  #more = button("", "", () => {
    this.#shown += PAGE_ROWS;
    this.#draw();
  });

  /**
   * A column has a `label`, and perhaps a `value` to sort by, a `cell` to show, a `style` of
   * classes, and `isFixed` if its cell never changes. `order` is [a column's label, 1 or -1].
   */
  constructor(columns, { key = (row) => row, order = [], style = "" } = {}) {
    [this.#columns, this.#key, this.#order] = [columns, key, order];
    this.headers = columns.map(({ label, value, style = "" }) =>
      el(
        `th${style}`,
        { scope: "col" },
        value ? button("", label, () => this.#sort(label)) : label,
      ),
    );
    const table = el("table", el("thead", el("tr", this.headers)), this.#body);
    this.element = el(`.scroller${style}`, table, this.#more);
    const onsight = (sights) => sights.at(-1).isIntersecting && this.#more.click();
    new IntersectionObserver(onsight).observe(this.#more);
  }

  show(rows) {
    this.#rows = rows;
    this.#draw();
    return this.element;
  }

  #sort(label) {
    this.#order = [label, this.#order[0] === label ? -this.#order[1] : 1];
    this.#draw();
  }

  #draw() {
    const [label, sign] = this.#order;
    const at = this.#columns.findIndex((column) => column.label === label);
    this.headers.forEach((header, place) => {
      header.ariaSort = place !== at ? null : sign > 0 ? "ascending" : "descending";
    });
    const value = this.#columns[at]?.value;
    const rows = value
      ? this.#rows.toSorted((a, b) => compare(value(a), value(b), sign))
      : this.#rows;
    const drawn = new Map(
      rows.slice(0, this.#shown).map((row) => [this.#key(row), this.#line(row)]),
    );
    for (const [key, { line }] of this.#drawn) if (!drawn.has(key)) line.remove();
    let next = this.#body.firstChild;
    for (const { line } of drawn.values()) {
      if (line === next) next = next.nextSibling;
      else this.#body.insertBefore(line, next);
    }
    this.#drawn = drawn;
    this.#more.hidden = rows.length <= this.#shown;
    this.#more.textContent = `Show more of the ${whole(rows.length)}`;
  }

  #line(row) {
    const before = this.#drawn.get(this.#key(row));
    if (before?.row === row) return before;
    const line =
      before?.line ??
      el(
        "tr",
        this.#columns.map(({ style = "" }) => el(`td${style}`)),
      );
    this.#columns.forEach(({ cell, value, isFixed }, at) => {
      if (!(before && isFixed)) fill(line.cells[at], (cell ?? value)(row));
    });
    return { row, line };
  }
}

/** A CSV's cell as a number if it is one, for sorting. */
export const sortable = (text) => (text?.trim() && !isNaN(text) ? Number(text) : text);

/** Numbers come before texts, and what is empty stays last. */
function compare(a, b, sign) {
  const rank = (value) => (value == null || value === "" ? 2 : typeof value === "number" ? 0 : 1);
  return rank(a) - rank(b) || sign * (rank(a) ? words.compare(a ?? "", b ?? "") : a - b);
}
