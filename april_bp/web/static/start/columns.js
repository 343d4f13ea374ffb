// A table's columns: what each was taken for, and a menu to correct that.

import { el, fill, select } from "../dom.js";
import { counted } from "../format.js";
import { Table } from "../parts/table.js";

// The options that name columns. A task offers those that it has.
const ROLES = {
  target: "Target",
  numeric: "Number",
  categorical: "Category",
  time: "Time",
  series: "Series",
  known: "Known ahead",
  group: "Group",
  weight: "Weight",
  ignore: "Leave out",
};
const SEVERAL = "\n"; // which no column's name is

export class Columns {
  element = el(".card.flush", { hidden: true });
  #form;
  #roles = []; // the task's fields
  #menus = new Map();
  #names;
  #table;
  #target;

  constructor(form) {
    this.#form = form;
  }

  /** Take a task's fields, and tell whether it reads a table. */
  offer(fields, task) {
    const own = Object.keys(ROLES).map((role) => fields.find(({ name }) => name === role));
    this.#roles = ["table", "forecast"].includes(task) ? own.filter(Boolean) : [];
    this.#names = this.#target = null;
    return this.#roles.length > 0;
  }

  /** Drop the corrections of all columns but these. Other data may have other columns. */
  keepOnly(columns) {
    for (const { name } of this.#roles) {
      const kept = this.#named(name).filter((each) =>
        columns.some((column) => column.name === each),
      );
      if (kept.length < this.#named(name).length) this.#form.set(name, kept);
    }
  }

  targetField(field) {
    this.#target = el("select", { oninput: () => this.#form.set("target", [this.#target.value]) });
    return this.#form.field({ ...field, help: "The column to predict." }, this.#target);
  }

  show(columns, more) {
    this.element.hidden = !columns.length;
    const names = JSON.stringify(columns.map(({ name }) => name));
    if (names !== this.#names) this.#build(columns.length + more, more);
    this.#names = names;
    this.#table.show(columns);
    for (const [name, menu] of this.#menus) menu.value = this.#roleOf(name);
    if (this.#target) this.#showTarget(columns);
  }

  #build(count, more) {
    const verdict = ({ verdict = "" }) => {
      const style = verdict.startsWith("target") ? ".is-target" : "";
      return el(
        `span${verdict.startsWith("left out") ? ".aside" : style}`,
        this.#form.linked(verdict),
      );
    };
    const layout = [
      { label: "Column", cell: ({ name }) => el("b", { title: name }, name), isFixed: true },
      { label: "Use as", cell: ({ name }) => this.#menu(name), isFixed: true },
      { label: "Taken for", cell: verdict, style: ".wrapping" },
      {
        label: "First rows",
        cell: ({ cells }) => cells.map((cell) => cell || "–").join(" · "),
        style: ".cells",
      },
    ];
    this.#menus.clear();
    this.#table = new Table(layout, { key: ({ name }) => name, style: ".bounded.columns" });
    const rest =
      more > 0 &&
      el("p.aside", `The last ${counted(more, "column")} can be named in the settings.`);
    fill(this.element, el("h2", counted(count, "column")), this.#table.element, rest);
  }

  #menu(column) {
    const options = [["", "Automatic"], ...this.#roles.map(({ name }) => [name, ROLES[name]])];
    const menu = select(options, this.#roleOf(column), { "aria-label": `Use ${column} as` });
    menu.oninput = () => {
      for (const { name, is_list: isList } of this.#roles) {
        const others = this.#named(name).filter((each) => each !== column);
        if (name === menu.value) this.#form.set(name, isList ? [...others, column] : column);
        else if (others.length < this.#named(name).length) this.#form.set(name, others);
      }
    };
    this.#menus.set(column, menu);
    return menu;
  }

  #showTarget(columns) {
    const targets = this.#named("target");
    const found = columns.filter(({ verdict }) => verdict?.startsWith("target"));
    const guess = !targets.length && found.length === 1 ? ` (${found[0].name})` : "";
    const names = new Set([...columns.map(({ name }) => name), ...targets]);
    const options = [...names].map((name) => new Option(name, name));
    const several = targets.length > 1 && new Option(counted(targets.length, "column"), SEVERAL);
    if (several) several.disabled = true;
    fill(this.#target, new Option(`Automatic${guess}`, ""), several, options);
    this.#target.value = several ? SEVERAL : (targets[0] ?? "");
    this.#target.disabled = !names.size;
  }

  #named(role) {
    return [this.#form.values[role] ?? []].flat().filter(Boolean);
  }

  #roleOf(column) {
    return this.#roles.find(({ name }) => this.#named(name).includes(column))?.name ?? "";
  }
}
