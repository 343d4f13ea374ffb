// Recordings with the labels that the model gives them.

import { el } from "../dom.js";
import { counted, measure, percent } from "../format.js";
import { seriesColour, swatch } from "../parts/chart.js";
import { sortable } from "../parts/table.js";

const SVG = "http://www.w3.org/2000/svg";

export function recordingsView({ view: { recordings, channels, count }, table }) {
  function figure({ place, label, traces }, at) {
    const cell = (name) => table.rows[at][table.header.indexOf(name)];
    const answer = cell("prediction");
    const share = cell(`probability_${answer}`);
    const isWrong = share && label !== null && sortable(label) !== sortable(answer);
    const said = [
      el("b", share ? answer : measure("", sortable(answer))),
      share && ` ${percent(share, 0)}`,
    ];
    const truth = label !== null && el(isWrong ? "span.wrong" : "span.aside", `labelled ${label}`);
    return el(
      "figure",
      el("figcaption.heading", el("span", said), truth),
      drawn(traces),
      el("p.aside", place),
    );
  }

  const all = counted(count, "recording");
  const headline = el(
    "h2",
    count > recordings.length ? `The first ${recordings.length} of ${all}` : all,
  );
  const legend = el(
    ".row.aside",
    channels.map((name, at) => el("span", swatch(at), name)),
  );
  return el(".card", el(".heading", headline, legend), el(".recordings", recordings.map(figure)));
}

/** Each channel has a lane of height 1, and is scaled to fill most of it. */
function drawn(traces) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", `0 0 1 ${traces.length}`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.ariaHidden = "true";
  traces.forEach((values, lane) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const point = (value, at) => [
      at / (values.length - 1 || 1),
      lane + 0.92 - (0.84 * (value - low)) / (high - low || 1),
    ];
    const line = picture.appendChild(document.createElementNS(SVG, "polyline"));
    line.setAttribute("points", values.flatMap(point).join(" "));
    line.style.stroke = `var(${seriesColour(lane)})`;
  });
  return picture;
}
