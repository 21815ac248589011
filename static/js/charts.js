// Draws each element that has `data-chart`, as the macro `chart` writes it.

const HEIGHT = 215;
const POWERS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10];
const COUNT_SCALE = { range: (_, least, most) => [0, Math.max(4, most * 1.1)] };
const COUNT_TICKS = { space: 40, incrs: POWERS.flatMap((power) => [power, 2 * power, 5 * power]) };
// Backends lie between a millisecond and many seconds, so lag is drawn on a logarithmic scale.
const LAG_SCALE = { distr: 3, clamp: () => 1, range: (_, least, most) => [1, Math.max(1000, most * 1.5)] };
const LAG_TICKS = { splits: (_, __, least, most) => POWERS.filter((power) => power <= most), filter: (_, at) => at };

const plots = new Map();
const chartOf = (element) => JSON.parse(element.dataset.chart);

// A canvas cannot read CSS variables, so an element is asked what a class makes of its colour.
function colourOf(className) {
  const probe = document.body.appendChild(Object.assign(document.createElement("span"), { className }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// A point with no neighbour has no line, so it is drawn as a dot.
const lonePoints = (values) =>
  [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);

function draw(element) {
  const { times, series, unit, zone } = chartOf(element);
  const isLag = unit === "ms";
  const language = document.documentElement.lang;
  const clock = (parts) => {
    const format = new Intl.DateTimeFormat(language, { timeZone: zone, hourCycle: "h23", ...parts });
    return (seconds) => format.format(seconds * 1000);
  };
  const [dayParts, timeParts] = [{ month: "short", day: "numeric" }, { hour: "2-digit", minute: "2-digit" }];
  const tick = (step) => clock(step >= 86400 ? dayParts : step >= 60 ? timeParts : { ...timeParts, second: "2-digit" });
  const moment = clock({ ...dayParts, ...timeParts });
  const number = (value) => value.toLocaleString(language, { maximumFractionDigits: 1 });
  const amount = (value) => (!isLag ? number(value) : value < 1000 ? `${number(value)} ms` : `${number(value / 1000)} s`);
  const axis = {
    stroke: colourOf("muted"),
    font: `12px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
    grid: { stroke: colourOf("chart-grid"), width: 1 },
  };
  const lines = series.map(({ label }, index) => {
    const stroke = colourOf(`series-${index % 10}`);
    return {
      label,
      stroke,
      width: 1.75,
      fill: isLag ? undefined : stroke.replace("rgb", "rgba").replace(")", ", 0.07)"),
      points: { show: false, size: 5, fill: stroke, filter: (plot, line) => lonePoints(plot.data[line]) },
      value: (_, value) => (value == null ? "" : amount(value)),
    };
  });
  const options = {
    width: innerWidthOf(element),
    height: HEIGHT,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone),
    cursor: { y: false, drag: { x: false } },
    legend: { markers: { width: 0, fill: (_, index) => lines[index - 1]?.stroke } },
    scales: { y: isLag ? LAG_SCALE : COUNT_SCALE },
    axes: [
      { ...axis, grid: { show: false }, size: 30, space: 80, values: (_, at, __, ___, step) => at.map(tick(step)) },
      { ...axis, size: 58, values: (_, at) => at.map(amount), ...(isLag ? LAG_TICKS : COUNT_TICKS) },
    ],
    series: [{ value: (_, seconds) => (seconds == null ? "" : moment(seconds)) }, ...lines],
  };
  plots.get(element)?.destroy();
  plots.set(element, new uPlot(options, dataOf({ times, series }), element));
}

const innerWidthOf = (element) => element.clientWidth - 18;
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) plots.get(target)?.setSize({ width: innerWidthOf(target), height: HEIGHT });
});

const dataOf = ({ times, series }) => [times, ...series.map(({ values }) => values)];
const shapeOf = (element) => [element.ariaLabel, ...chartOf(element).series.map(({ label }) => label)].join("\n");

// A refresh hands its figures to the plot that is there, which keeps its cursor and the series that are switched off.
function drawNew() {
  const replaced = [...plots.keys()].filter((element) => !element.isConnected);
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (plots.has(element)) continue;
    const old = replaced.find((one) => plots.has(one) && shapeOf(one) === shapeOf(element));
    if (old) {
      plots.set(element, plots.get(old)).delete(old);
      element.append(plots.get(element).root);
      plots.get(element).setData(dataOf(chartOf(element)));
    } else {
      draw(element);
    }
    resizes.observe(element);
  }
  for (const element of replaced) {
    plots.get(element)?.destroy();
    plots.delete(element);
    resizes.unobserve(element);
  }
}

drawNew();
document.addEventListener("htmx:afterSwap", drawNew);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => [...plots.keys()].forEach(draw));
