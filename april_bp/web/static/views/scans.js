// A page before and after cleaning.

import { el, fill, select } from "../dom.js";
import { whole } from "../format.js";

export function scansView({ view: { pages, count } }) {
  const pair = el(".halves");
  const side = (label, name, src) =>
    el("figure", el("figcaption.aside", label), el("img.scan", { src, alt: `${label}: ${name}` }));
  const draw = ({ name, before, after }) =>
    fill(pair, side("Before", name, before), side("After", name, after));

  const oninput = (event) => draw(pages[event.target.value]);
  const label = count > pages.length ? `The first ${pages.length} of ${whole(count)}` : "Page";
  const menu = select(
    pages.map(({ name }, at) => [at, name]),
    "0",
    { oninput },
  );
  draw(pages[0]);
  return el(
    ".card",
    el(".heading", el("h2", "Before and after"), count > 1 && el("label.inline", label, menu)),
    pair,
  );
}
