// The two charts, drawn by uPlot. Lines differ in dash as well as in colour.

import { figure, usualRange } from "./format.js";
import { html, useEffect, useRef, useState } from "./kit.js";

const DASHES = [[], [9, 4], [3, 3], [12, 3, 3, 3]];
const DARK = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const series = (number) => colour(`series-${number % 6}`);

// A line is { label, stroke, dash, values }. With no label it is only an edge or a shading.
function Chart({ description, x, lines, options }) {
  const [box, plot] = [useRef(), useRef()];
  const latest = useRef();
  latest.current = options;
  const data = [x, ...lines.map((line) => line.values)];
  useEffect(() => {
    const size = () => ({
      width: box.current.clientWidth,
      height: box.current.clientWidth < 500 ? 220 : 280,
    });
    const { axes, bands, time = false } = options;
    const axis = {
      stroke: colour("muted"),
      font: "12px system-ui",
      grid: { stroke: colour("line"), width: 1 },
      ticks: { show: false },
    };
    plot.current = new uPlot(
      {
        ...size(),
        padding: [10, 24, 0, axes[1].show === false ? 24 : 0],
        pxAlign: false,
        legend: { show: false },
        cursor: { show: false },
        tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
        scales: { x: { time }, y: { range: () => latest.current.range } },
        axes: axes.map((own) => ({ ...axis, ...own })),
        series: [
          {},
          ...lines.map(({ label, values, ...line }) => ({
            width: label ? 2 : 0,
            points: { show: false },
            ...line,
            dash: line.dash?.map((n) => n * devicePixelRatio),
          })),
        ],
        bands,
        hooks: { draw: [(chart) => latest.current.mark?.(chart)] },
      },
      data,
      box.current,
    );
    const observer = new ResizeObserver(() => box.current && plot.current.setSize(size()));
    observer.observe(box.current);
    return () => (observer.disconnect(), plot.current.destroy());
  }, [lines.map(({ label, stroke }) => `${label}${stroke}`).join()]);
  useEffect(() => plot.current.setData(data));
  return html`<figure>
    <div ref=${box} class="chart" role="img" aria-label=${description} />
    <figcaption>${lines
      .filter((line) => line.label)
      .map(
        ({ label, stroke, dash = [], width = 2 }) => html`<span>
      <svg width="30" height="8" aria-hidden="true"><path d="M0 4H30" stroke=${stroke} stroke-width=${width} stroke-dasharray=${dash.join(" ")} /></svg>
      <bdi>${label}</bdi>
    </span>`,
      )}</figcaption>
  </figure>`;
}

function useTheme() {
  const [, redraw] = useState();
  useEffect(() => {
    DARK.addEventListener("change", redraw);
    return () => DARK.removeEventListener("change", redraw);
  }, []);
}

const ticks = (metric) => (_, values) =>
  values.map((value) => figure(value, metric, Math.abs(values[1] - values[0]) * 5));

export function DensityChart({ data: { x, curves, what_if, prior_density }, metric }) {
  useTheme();
  const name = (curve) => curve.variant ?? "Now";
  const place = (curve) =>
    Math.max(
      curves.findIndex((each) => each.variant === curve.variant),
      0,
    );
  const inside = (curve) =>
    curve.density.map((y, at) => (curve.ci_low <= x[at] && x[at] <= curve.ci_high ? y : null));
  const lines = [
    ...curves.map((curve, n) => ({ fill: `${series(n)}30`, values: inside(curve) })),
    ...curves.map((curve, n) => ({
      label: name(curve),
      stroke: series(n),
      dash: DASHES[n % 4],
      values: curve.density,
    })),
    ...what_if.map((curve) => ({
      label: curve.variant ? `${curve.variant}, what if` : "What if",
      stroke: series(place(curve)),
      width: 1,
      dash: [2, 3],
      values: curve.density,
    })),
  ];
  // A density may be infinite at an edge.
  const top = Math.max(...[...curves, ...what_if].flatMap((curve) => curve.density.slice(4, -4)));
  if (prior_density.some((y) => y))
    lines.push({
      label: "Prior",
      stroke: colour("muted"),
      width: 1.5,
      dash: [5, 4],
      values: prior_density,
    });
  const space = 45 + 9 * figure(x.at(-1), metric, (x.at(-1) - x[0]) / 5).length;
  const axes = [{ values: ticks(metric), space, size: 30 }, { show: false }];
  return html`<${Chart} description=${`The posterior density of ${metric.quantity}`} x=${x} lines=${lines} options=${{ axes, range: [0, top * 1.06] }} />`;
}

export function HistoryChart({ data: { periods, changes }, metric }) {
  useTheme();
  // Each period is a step, and a gap between two breaks the line.
  const points = periods.flatMap((period, at) => [
    [period.start, period],
    [period.end - 1, period],
    ...(periods[at + 1]?.start > period.end ? [[period.end - 0.5]] : []),
  ]);
  const values = (kind, field) => points.map(([, period]) => period?.[kind][field] ?? null);
  const kinds = [
    ["posterior", "Each period, with its interval"],
    ["cumulative", "As it stood by then"],
  ];
  // With one period the two are the same.
  kinds.length = Math.min(periods.length, 2);
  const lines = kinds.flatMap(([kind, label], n) => [
    { values: values(kind, "ci_high") },
    { values: values(kind, "ci_low") },
    { label, stroke: series(n), dash: DASHES[n], values: values(kind, "mean") },
  ]);
  if (changes.length)
    lines.push({
      label: "Change",
      stroke: colour("text"),
      width: 1,
      dash: [2, 3],
      values: points.map(() => null),
    });
  const mark = (chart) => {
    const { ctx, bbox } = chart;
    ctx.save();
    Object.assign(ctx, { strokeStyle: colour("text"), lineWidth: devicePixelRatio });
    ctx.setLineDash([2, 3].map((n) => n * devicePixelRatio));
    for (const at of changes.map((change) => chart.valToPos(change.at, "x", true))) {
      if (at >= bbox.left) ctx.stroke(new Path2D(`M${at} ${bbox.top}v${bbox.height}`));
    }
    ctx.restore();
  };
  const options = {
    time: true,
    axes: [
      { space: 80, values: dates, size: 44 },
      {
        values: ticks(metric),
        size: (_, labels) => 20 + 8 * Math.max(4, ...(labels ?? []).map((each) => each.length)),
      },
    ],
    bands: kinds.map((_, n) => ({ series: [3 * n + 1, 3 * n + 2], fill: `${series(n)}30` })),
    range: padded(usualRange(periods.flatMap((period) => [period.posterior, period.cumulative]))),
    mark,
  };
  return html`<${Chart} description=${`The history of ${metric.quantity}, in UTC`} x=${points.map(([at]) => at)} lines=${lines} options=${options} />`;
}

function dates(_, times) {
  const day = {
    timeZone: "UTC",
    month: "short",
    day: "numeric",
    year: times.at(-1) - times[0] > 2e7 ? "numeric" : undefined,
  };
  const clock = {
    timeZone: "UTC",
    hour: "2-digit",
    minute: "2-digit",
    second: times[1] - times[0] < 60 ? "2-digit" : undefined,
  };
  const spelt = (time, form) => new Date(time * 1000).toLocaleString("en-GB", form);
  return times.map((time, at) =>
    time % 86_400 ? `${spelt(time, clock)}\n${at ? "" : spelt(time, day)}` : spelt(time, day),
  );
}

function padded([low, high]) {
  const margin = (high - low) / 12 || 1;
  return [low < 0 ? low - margin : Math.max(low - margin, 0), high + margin];
}
