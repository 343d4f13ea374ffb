// A forecast with its band, after the values that led up to it.

import { el, fill } from "../dom.js";
import { percent } from "../format.js";
import { Chart } from "../parts/chart.js";
import { chooser } from "../parts/states.js";

export function forecastView({ view: { curves, coverage, count } }, signal) {
  const plot = el("");

  function draw({ name, times, past, forecast, lower, upper }) {
    const series = [
      { label: name, colour: 7 },
      { label: "Forecast", colour: 0 },
      { label: "Lower", colour: 0, width: 0 },
      { label: "Upper", colour: 0, width: 0 },
    ];
    const xText = (at) => times[at] ?? "";
    const xTick = (at) => xText(at).replace(" ", "\n"); // the date above the hour
    const options = { series, band: [4, 3], x: "Time", xText, xTick, xSpace: 100 };
    const chart = new Chart({ ...options, height: 320, showsLastX: true }, signal);
    // Each line ahead starts from the last value, so that the chart has no gap.
    const ahead = (values) => [...past.slice(1).fill(null), past.at(-1), ...values];
    chart.show([
      [...times.keys()],
      [...past, ...forecast.map(() => null)],
      ...[forecast, lower, upper].map(ahead),
    ]);
    fill(plot, chart.element);
  }

  const headline = el("h2", `Forecast, with its ${percent(coverage, 0)} band`);
  return el(".card", el(".heading", headline, chooser("Series", curves, count, draw)), plot);
}
