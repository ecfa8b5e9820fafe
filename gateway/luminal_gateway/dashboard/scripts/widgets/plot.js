// Chart.js, in the theme's colours, as an element that draws for as long as it is in the page.

import "../../vendor/chart.js/chart.umd.min.js";
import { fill, h } from "../dom.js";
import { colour } from "../theme.js";

const { Chart } = globalThis;
Chart.defaults.font.family = "Inter, system-ui, sans-serif";
await document.fonts.load("12px Inter"); // A canvas is not drawn again when a font arrives.

class Plot extends HTMLElement {
  #chart;

  #draw = () => {
    this.#chart?.destroy();
    const canvas = h("canvas", { role: "img", "aria-label": this.figure.label });
    fill(this, canvas);
    this.#chart = new Chart(canvas, configuration(this.figure));
  };

  connectedCallback() {
    addEventListener("themechange", this.#draw);
    this.#draw();
  }

  disconnectedCallback() {
    removeEventListener("themechange", this.#draw);
    this.#chart.destroy();
  }
}

customElements.define("chart-plot", Plot);

export function plot(figure) {
  return Object.assign(h("chart-plot.chart"), { figure });
}

function configuration({ type, labels, series, format, tick = format }) {
  const stacked = type === "bar";
  const [quiet, line] = [colour("quiet"), colour("line")];
  const exactValue = ({ datasetIndex, dataIndex }) => series[datasetIndex].values[dataIndex];
  return {
    type,
    data: { labels, datasets: series.map(stacked ? bars : curve) },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      scales: {
        x: {
          stacked,
          grid: { display: false },
          border: { color: line },
          ticks: { color: quiet, maxRotation: 0, autoSkipPadding: 24 },
        },
        y: {
          stacked,
          beginAtZero: true,
          grid: { color: line, drawTicks: false },
          border: { display: false },
          ticks: { color: quiet, padding: 8, precision: 0, maxTicksLimit: 5, callback: tick },
        },
      },
      plugins: {
        legend: { display: false },
        tooltip: {
          backgroundColor: colour("ink"),
          titleColor: colour("surface"),
          bodyColor: colour("surface"),
          multiKeyBackground: "transparent",
          padding: 10,
          boxPadding: 4,
          filter: (item) => exactValue(item) !== null,
          callbacks: { label: (item) => `${item.dataset.label}: ${format(exactValue(item))}` },
        },
      },
    },
  };
}

function bars(series) {
  return { ...dataset(series), maxBarThickness: 36, borderRadius: 3, categoryPercentage: 0.85 };
}

function curve(series) {
  return {
    ...dataset(series),
    borderWidth: 2,
    borderDash: series.dashed ? [5, 4] : [],
    spanGaps: series.dashed,
    pointRadius: series.values.map((_, index) => (standsAlone(series.values, index) ? 3 : 0)),
  };
}

/** A value with no neighbour is on no line, and needs a dot to be seen. */
function standsAlone(values, index) {
  return (values[index - 1] ?? values[index + 1] ?? null) === null;
}

function dataset({ name, values, colour: shade }) {
  const paint = colour(shade);
  const data = values.map((value) => (value === null ? null : Number(value)));
  return { label: name, data, backgroundColor: paint, borderColor: paint };
}
