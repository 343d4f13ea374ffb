// A page before and after cleaning.

import { el, fill } from "../dom.js";
import { chooser } from "../parts/states.js";

export function scansView({ view: { pages, count } }) {
  const pair = el(".halves");
  const side = (label, name, src) =>
    el("figure", el("figcaption.aside", label), el("img.scan", { src, alt: `${label}: ${name}` }));
  const draw = ({ name, before, after }) =>
    fill(pair, side("Before", name, before), side("After", name, after));

  const menu = chooser("Page", pages, count, draw);
  return el(".card", el(".heading", el("h2", "Before and after"), menu), pair);
}
