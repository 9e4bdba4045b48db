// <rate-chart>: the last minute of each series' rate.

const SPAN_SECONDS = 60;
const MARGIN = { left: 40, right: 4, top: 8, bottom: 22 };
const short = new Intl.NumberFormat("en", { notation: "compact" });

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

/** The lowest round number that is at least `highest`, and whose half is round too. */
function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 10)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= highest);
}

class RateChart extends HTMLElement {
  #samples = [];

  connectedCallback() {
    new ResizeObserver(() => this.#draw()).observe(this);
  }

  /** Adds each series' rate for the interval that ended at `seconds`. A restart clears the chart. */
  add(seconds, rates) {
    const isShown = (sample) =>
      sample.seconds < seconds && sample.seconds >= seconds - SPAN_SECONDS;
    this.#samples = [...this.#samples.filter(isShown), { seconds, rates }];
    this.#draw();
  }

  #draw() {
    const right = this.clientWidth - MARGIN.right;
    const bottom = this.clientHeight - MARGIN.bottom;
    const latest = this.#samples.at(-1) ?? { rates: {} };
    const top = ceiling(
      Math.max(0, ...this.#samples.flatMap((sample) => Object.values(sample.rates))),
    );
    const x = (age) => right - (age / SPAN_SECONDS) * (right - MARGIN.left);
    const y = (rate) => bottom - (rate / top) * (bottom - MARGIN.top);

    const svg = shape("svg", { "aria-hidden": true });
    for (const rate of [0, top / 2, top]) {
      svg.append(
        shape("line", { x1: MARGIN.left, x2: right, y1: y(rate), y2: y(rate) }),
        shape(
          "text",
          { x: MARGIN.left - 8, y: y(rate) + 4, "text-anchor": "end" },
          short.format(rate),
        ),
      );
    }
    for (const [age, anchor] of [
      [SPAN_SECONDS, "start"],
      [SPAN_SECONDS / 2, "middle"],
      [0, "end"],
    ]) {
      svg.append(
        shape(
          "text",
          { x: x(age), y: bottom + 18, "text-anchor": anchor },
          age ? `${age} s ago` : "now",
        ),
      );
    }
    for (const [index, series] of Object.keys(latest.rates).entries()) {
      // Lines that lie on zero would hide the first.
      if (index > 0 && this.#samples.every((sample) => sample.rates[series] === 0)) continue;
      const points = this.#samples.map((sample) => [
        x(latest.seconds - sample.seconds),
        y(sample.rates[series]),
      ]);
      const area = [[points[0][0], bottom], ...points, [right, bottom]];
      svg.append(
        shape("polygon", { "data-series": series, points: area.join(" ") }),
        shape("polyline", { "data-series": series, points: points.join(" ") }),
      );
    }
    this.replaceChildren(svg);
  }
}

customElements.define("rate-chart", RateChart);
