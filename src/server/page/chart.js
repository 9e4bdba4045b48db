// The chart of the last minutes. It draws only what the service has measured.

import { find, setText } from "./dom.js";
import { number } from "./words.js";

/** @import { Sample, Totals } from "./answers.js" */

const SPAN_SECONDS = 300;
/** A sample that covers more than this, as when the service was frozen, shows no rate. */
const LONGEST_SAMPLE_SECONDS = 3;
const MARGIN = { left: 40, right: 4, top: 8, bottom: 22 };
/** @type {(keyof Totals)[]} */
const SERIES = ["confirmed", "held", "dead", "skipped", "refused_calls"];

const chart = find("#chart");
const short = new Intl.NumberFormat("en", { notation: "compact" });
/** `end` is the time at the right edge, by the service's clock. */
let shown = { samples: /** @type {Sample[]} */ ([]), end: 0 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}

/** @param {Sample} sample */
function secondsAgo(sample) {
  return (shown.end - Date.parse(sample.time)) / 1000;
}

/** The samples in runs with no time missing between them, oldest first. */
function unbrokenRuns() {
  /** @type {Sample[][]} */
  const runs = [];
  let lastAge = Infinity;
  for (const sample of shown.samples) {
    if (sample.seconds > LONGEST_SAMPLE_SECONDS || sample.seconds <= 0) continue;
    if (lastAge - secondsAgo(sample) > LONGEST_SAMPLE_SECONDS) runs.push([]);
    runs[runs.length - 1].push(sample);
    lastAge = secondsAgo(sample);
  }
  return runs;
}

/** Turns ages and rates into positions. */
class Scale {
  right = chart.clientWidth - MARGIN.right;
  bottom = chart.clientHeight - MARGIN.bottom;

  /** @param {Sample[]} samples */
  constructor(samples) {
    const rates = samples.flatMap((sample) => SERIES.map((name) => sample[name] / sample.seconds));
    const highest = Math.max(2, ...rates);
    // The top is the lowest round number that is high enough, and whose half is round too.
    const unit = 10 ** Math.floor(Math.log10(highest));
    this.top = unit * ([2, 4, 6, 8].find((step) => step * unit >= highest) ?? 10);
  }

  /** @param {number} age */
  x(age) {
    return this.right - (age / SPAN_SECONDS) * (this.right - MARGIN.left);
  }

  /** @param {number} rate */
  y(rate) {
    return this.bottom - (rate / this.top) * (this.bottom - MARGIN.top);
  }
}

/** @param {Scale} scale */
function* drawAxes(scale) {
  for (const rate of [0, scale.top / 2, scale.top]) {
    const y = scale.y(rate);
    yield shape("line", { x1: MARGIN.left, x2: scale.right, y1: y, y2: y });
    yield shape("text", { x: MARGIN.left - 8, y: y + 4, "text-anchor": "end" }, short.format(rate));
  }
  const y = scale.bottom + 18;
  yield shape("text", { x: MARGIN.left, y }, `${SPAN_SECONDS / 60} minutes ago`);
  yield shape("text", { x: scale.right, y, "text-anchor": "end" }, "now");
}

/**
 * Shades the times of which nothing is known.
 * @param {Scale} scale
 * @param {Sample[][]} runs
 */
function* drawGaps(scale, runs) {
  let from = SPAN_SECONDS;
  for (const run of [...runs, null]) {
    const to = run ? secondsAgo(run[0]) : 0;
    if (from - to > LONGEST_SAMPLE_SECONDS) {
      const [x, width] = [scale.x(from), scale.x(to) - scale.x(from)];
      const height = scale.bottom - MARGIN.top;
      yield shape("rect", { class: "gap", x, y: MARGIN.top, width, height });
      const middle = { x: x + width / 2, y: MARGIN.top + height / 4, "text-anchor": "middle" };
      if (width > 55) yield shape("text", middle, "no data");
    }
    if (run) from = secondsAgo(run[run.length - 1]);
  }
}

/**
 * @param {Scale} scale
 * @param {Sample[]} run
 */
function* drawLines(scale, run) {
  for (const series of SERIES) {
    // Lines that lie on zero would hide the first.
    if (series !== SERIES[0] && run.every((sample) => sample[series] === 0)) continue;
    const points = [];
    for (const sample of run) {
      points.push([scale.x(secondsAgo(sample)), scale.y(sample[series] / sample.seconds)]);
    }
    const area = [
      [points[0][0], scale.bottom],
      ...points,
      [points[points.length - 1][0], scale.bottom],
    ];
    yield shape("polygon", { "data-series": series, points: area.join(" ") });
    yield shape("polyline", { "data-series": series, points: points.join(" ") });
  }
}

function draw() {
  // It has no size while the page asks for a token.
  if (chart.clientWidth <= MARGIN.left + MARGIN.right) return;
  const runs = unbrokenRuns();
  const scale = new Scale(runs.flat());
  const svg = shape("svg", { "aria-hidden": "true" });
  svg.append(...drawGaps(scale, runs), ...drawAxes(scale));
  for (const run of runs) svg.append(...drawLines(scale, run));
  chart.replaceChildren(svg);
}

/**
 * @param {Sample[]} samples
 * @param {number} now The service's time, in milliseconds since 1970.
 */
export function showChart(samples, now) {
  const start = now - SPAN_SECONDS * 1000;
  shown = { samples: samples.filter((sample) => Date.parse(sample.time) >= start), end: now };
  for (const series of SERIES) {
    const total = shown.samples.reduce((sum, sample) => sum + sample[series], 0);
    setText(find(`.legend [data-series="${series}"] b`), number(total));
  }
  draw();
}

new ResizeObserver(draw).observe(chart);
