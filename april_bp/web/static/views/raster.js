// A simulation's raster and rates, as its folder holds them.

import { address } from "../api.js";
import { el, refill } from "../dom.js";
import { empty } from "../parts/states.js";
import { isActive } from "../store.js";

const PLOTS = { "raster.png": "Raster", "rates.png": "Rates" };

export function rasterTab(body, name) {
  return (run) => {
    const files = isActive(run)
      ? []
      : Object.keys(PLOTS).filter((file) => run.files.includes(file));
    const card = (file) => {
      const src = address("shown", { path: `${name}/${file}`, written: run.updated });
      return el(".card", el("h2", PLOTS[file]), el("img.plot", { src, alt: PLOTS[file] }));
    };
    const why = isActive(run)
      ? "They are drawn when the simulation ends."
      : "The simulation did not end.";
    refill(body, [files, why], () => (files.length ? files.map(card) : empty("No plots", why)));
  };
}
