// A run's history by column. Only the epochs that are new are fetched.

import { about, address, ask } from "../api.js";

export class Epochs {
  columns = {};
  #run;
  #attempt;

  constructor(run) {
    this.#run = run;
    this.#clear();
  }

  has(name) {
    return this.columns[name].some((value) => value !== null);
  }

  /** A run that was resumed or replaced may have rewritten its past. */
  async update({ began }) {
    if (began !== this.#attempt) this.#clear();
    this.#attempt = began;
    const first = this.columns.epoch.length;
    const response = await ask(address("epochs", { run: this.#run, first }));
    const values = new Float64Array(await response.arrayBuffer());
    about.history_columns.forEach((name, column, { length }) => {
      for (let at = column; at < values.length; at += length) {
        this.columns[name].push(Number.isFinite(values[at]) ? values[at] : null);
      }
    });
  }

  #clear() {
    for (const name of about.history_columns) this.columns[name] = [];
  }
}
