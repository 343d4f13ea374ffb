// A line chart on uPlot that follows its card's width and the colour scheme. Dragging zooms in.

import { el } from "../dom.js";
import { number, whole } from "../format.js";

const SERIES_COLOURS = 8; // in theme.css
const MARKED_POINTS = 40; // at most; a longer curve is a bare line
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((n) => [1, 2, 5].map((m) => m * 10 ** n));

export const seriesColour = (at) => `--series-${at % SERIES_COLOURS}`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export function swatch(at) {
  const element = el("span.swatch");
  element.style.background = `var(${seriesColour(at)})`;
  return element;
}

export class Chart {
  element = el(".chart");
  #options;
  #plot;
  #data;
  #isZoomed = false;
  #isLogarithmic = false;

  /**
   * Each of `series` has a `label`, and may have uPlot's other keys and the number of a `colour`.
   * `band` names two of them, from 1, between which it is shaded.
   */
  constructor(options, signal) {
    this.#options = { x: "Epoch", xText: whole, yText: number, height: 280, ...options };
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#fit()));
    observer.observe(this.element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#build(), {
      signal,
    });
    signal.addEventListener("abort", () => {
      observer.disconnect();
      this.#plot?.destroy();
    });
    this.element.addEventListener("dblclick", () => (this.#isZoomed = false));
  }

  /** `data` is [x, a series' y, ...], with null where a series has no value. */
  show(data) {
    this.#data = data;
    if (!this.#plot) return this.#build();
    this.#plot.setData(this.#drawable(), !this.#isZoomed);
    if (this.#isZoomed) this.#plot.redraw();
  }

  set isLogarithmic(value) {
    this.#isLogarithmic = value;
    this.#build();
  }

  #drawable() {
    const positive = (values) => values.map((value) => (value > 0 ? value : null));
    return this.#data.map((values, at) => (at && this.#isLogarithmic ? positive(values) : values));
  }

  #fit() {
    const [width, { height }] = [this.element.clientWidth, this.#options];
    if (!this.#plot) this.#build();
    else if (width && width !== this.#plot.width) this.#plot.setSize({ width, height });
  }

  #build() {
    if (!this.#data || !this.element.clientWidth) return;
    const { x, xText, xTick, xSpace = 70, yText, height, series, band, showsLastX } = this.#options;
    const axis = (text, more) => ({
      stroke: colour("--quiet"),
      font: `12px ${colour("--sans")}`,
      grid: { stroke: colour("--line"), width: 1 },
      ticks: { show: false },
      values: (plot, ticks) => ticks.map((tick) => (tick == null ? "" : text(tick))),
      ...more,
    });
    // Without a pointer on the chart, the legend shows the last values. With `showsLastX` they
    // are those at the last x, so that a line that ended earlier shows none.
    const legend = (text) => (plot, value, at, point) => {
      const last = () => plot.data[at].findLast((each) => showsLastX || each != null);
      const shown = point == null ? last() : value;
      return shown == null ? "–" : text(shown);
    };
    const line = (each, at) => ({
      stroke: colour(seriesColour(each.colour ?? at)),
      width: 1.75,
      value: legend(yText),
      points: { show: (plot) => each.width !== 0 && plot.data[0].length <= MARKED_POINTS, size: 5 },
      ...each,
    });
    const widest = (plot, texts) => 20 + 7 * Math.max(3, ...(texts ?? []).map((t) => t.length));
    const options = {
      width: this.element.clientWidth,
      height,
      padding: [10, xSpace / 2.7, 0, 0],
      scales: { x: { time: false }, y: { distr: this.#isLogarithmic ? 3 : 1 } },
      axes: [
        axis(xTick ?? xText, { incrs: WHOLE_STEPS, space: xSpace, size: xTick ? 48 : 32 }),
        axis(yText, { size: widest }),
      ],
      series: [{ label: x, value: legend(xText) }, ...series.map(line)],
      bands: band ? [{ series: band, fill: `${colour(seriesColour(0))}30` }] : [],
      hooks: { setSelect: [() => (this.#isZoomed = true)] },
    };
    this.#plot?.destroy();
    this.#plot = new uPlot(options, this.#drawable(), this.element);
    this.#isZoomed = false;
  }
}

export function logarithmSwitch(onchange) {
  const box = el("input", { type: "checkbox", onchange: () => onchange(box.checked) });
  return el("label.inline", box, "Log scale");
}
