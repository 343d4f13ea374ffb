// The fields of a form that starts a run. Which ones there are depends on the task.

import { about, get } from "../api.js";
import { button, el, fill, select } from "../dom.js";
import { title } from "../format.js";
import { grouped } from "../parts/form.js";
import { Columns } from "./columns.js";
import { gridField } from "./grid.js";

const TASKS = {
  classification: "Classify rows",
  regression: "Predict a quantity",
  forecast: "Forecast a time series",
  sequence: "Classify recordings",
  clean: "Clean scanned pages",
  language: "Model the language of a text",
};
// These stand in the open. All others are behind "Settings".
const FIRST = ["target", "horizon", "neurons", "steps"];

export class Fields {
  #command;
  #form;
  #columns;
  #task;
  #taskMenu;
  #shownData;
  #first = el(".contents");
  #others = el(".stack");

  constructor(command, form) {
    this.#command = command;
    this.#form = form;
    this.#columns = new Columns(form);
    this.#shownData = form.values.data;
  }

  /** Resolve to the form's cards. */
  async build() {
    const fields = await this.#layOut("table");
    const hasTask = fields.some(({ name }) => name === "task");
    const first = el(".fields.roomy", hasTask && this.#taskField(), this.#first);
    const hint = hasTask && el("span.aside", "The defaults suit the data");
    return [
      el(".card", this.#sourceField(fields[0]), first),
      this.#command === "sweep" && el(".card", gridField(this.#form, fields)),
      this.#columns.element,
      el("details.card", el("summary", "Settings", hint), this.#others),
    ];
  }

  /** Take what a preview found. */
  async show({ task = this.#task, columns = [], more_columns: more = 0, settings, out }) {
    const { data } = this.#form.values;
    const isRead = columns.length > 0 || task !== "table" || about.builtin.includes(data);
    const isOtherData = isRead && this.#shownData && data !== this.#shownData;
    if (isRead) this.#shownData = data;
    if (isOtherData) this.#columns.keepOnly(columns);
    if (task !== this.#task) await this.#layOut(task);
    if (isOtherData) this.#columns.keepOnly(columns); // those of the new task, too
    this.#columns.show(columns, more);
    this.#form.showDefaults({ ...settings, out });
    if (!this.#taskMenu) return;
    const target = columns.find(({ verdict }) => verdict?.startsWith("target"));
    const found = !this.#taskMenu.value && (TASKS[task] ?? TASKS[target?.verdict.split(" ")[1]]);
    this.#taskMenu[0].text = found ? `Automatic (${found.toLowerCase()})` : "Automatic";
  }

  async #layOut(task) {
    const fields = await get("form", { command: this.#command, task });
    const hasColumns = this.#columns.offer(fields, task);
    const open = FIRST.filter((name) => !(task === "sequence" && name === "target"));
    const first = open.flatMap((name) => fields.filter((field) => field.name === name));
    const element = (field) =>
      field.name === "target" && hasColumns
        ? this.#columns.targetField(field)
        : this.#form.field({ ...field, takesFolders: task === "clean" });
    const others = fields.slice(1).filter(({ name }) => ![...open, "task", "grid"].includes(name));
    fill(this.#first, first.map(element));
    fill(this.#others, grouped(this.#form, others));
    this.#task = task;
    return fields;
  }

  #sourceField(field) {
    const form = this.#form;
    const limit = `Uploads may have ${about.upload_limit.text} a file.`;
    if (field.name !== "data") return form.field({ ...field, help: `${field.help} ${limit}` });
    const help = `A table, a time series, recordings, a folder of scans or a text. ${limit}`;
    const choice = (name) =>
      button(".small", name, () => {
        form.set("task", "");
        form.set("data", name);
      });
    const builtin = el(".row", el("span.aside", "Or a built-in set:"), about.builtin.map(choice));
    return [form.field({ ...field, help, takesFolders: true }), builtin];
  }

  #taskField() {
    const names = Object.values(about.tasks).flat();
    const options = [["", "Automatic"], ...names.map((name) => [name, TASKS[name] ?? title(name)])];
    this.#taskMenu = select(options, this.#form.values.task ?? "");
    this.#taskMenu.oninput = () => this.#form.set("task", this.#taskMenu.value);
    return this.#form.field({ name: "task", help: "What the model is to do." }, this.#taskMenu);
  }
}
