// Figures and terms as people read them.

import { html } from "./kit.js";

const FLAGS = {
  prior_dominated: ["mostly prior", "There is still too little data to outweigh the prior."],
  overdispersed: [
    "varies over time",
    "Periods differ more than chance, so tomorrow may lie outside the interval.",
  ],
  successes_exceed_trials: [
    "successes exceed trials",
    "Trials are late or missing, or one succeeds many times.",
  ],
  success_event_never_seen: [
    "no success anywhere",
    "No campaign has had the success event. Check its name.",
  ],
  control_guessed: ["control guessed", "The control is only the first variant by name."],
  prior_not_learned: ["prior not learned", "There are too few campaigns to learn a prior from."],
  grid_inexact: ["approximate", "The integration may be off by more than a millionth."],
  no_values: ["no values", "No order has come yet."],
  no_spread: ["no spread", "All values are the same so far, so their spread is unknown."],
  spread_inexact: ["spread inexact", "Users' totals are so large and alike that rounding shows."],
  no_exposure: ["no exposure", "There are events or values, but no exposure or trials yet."],
  negative_values: ["negative values", "A stored wait is negative, so there is no estimate."],
};
const VERDICTS = {
  winner: ["★", "Winner"],
  equivalent: ["=", "Equivalent"],
  collecting: ["…", "Collecting"],
  withheld: ["!", "Withheld"],
};
const DASH = "–";

export const count = (x) =>
  x == null
    ? DASH
    : x.toLocaleString(
        "en",
        Math.abs(x) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 },
      );

// A few digits, or as many more as it takes to show `spread`.
export function figure(x, metric, spread, fewest = 3) {
  if (x == null) return DASH;
  const place = (value) => Math.floor(Math.log10(Math.abs(value)));
  const needed = x && spread ? place(x) - place(spread) + 1 : 0;
  const digits = Math.min(Math.max(needed, fewest), 12);
  const size = Math.abs(x);
  return x.toLocaleString("en", {
    style: metric.is_chance ? "percent" : "decimal",
    notation: x && (size < 1e-7 || size > 1e9) ? "scientific" : "standard",
    minimumSignificantDigits: x ? digits : 1,
    maximumSignificantDigits: digits,
  });
}

export const range = ({ ci_low, ci_high, sd }, metric) =>
  ci_low == null ? DASH : `${figure(ci_low, metric, sd)} to ${figure(ci_high, metric, sd)}`;

export const percent = (x, signDisplay = "auto") =>
  x == null
    ? DASH
    : x.toLocaleString("en", { style: "percent", signDisplay, minimumFractionDigits: 1 });

export const chance = (p) => (p > 0.999 ? ">99.9%" : p != null && p < 0.001 ? "<0.1%" : percent(p));

export const moment = (seconds) =>
  `${new Date(seconds * 1000).toJSON()?.slice(0, 16).replace("T", " ")} UTC`;

export function span(seconds) {
  const [size, unit] = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${Math.max(Math.round(seconds / size), 0)} ${unit}`;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const term = (field) => (field === "n" ? "Values" : sentence(field.replaceAll("_", " ")));

const flag = (name) => FLAGS[name] ?? [name.replaceAll("_", " ")];

export const Flags = ({ flags = [] }) =>
  flags
    .map(flag)
    .map(([label, meaning]) => html`<span class="flag" title=${meaning}>${label}</span>`);

export const FlagNotes = ({ flags = [] }) =>
  flags
    .map(flag)
    .map(
      ([label, meaning]) =>
        html`<p class="aside"><span class="flag">${label}</span> ${meaning}</p>`,
    );

export function Verdict({ of: { verdict, winner } }) {
  if (!verdict) return null;
  const [sign, label] = VERDICTS[verdict];
  return html`<span class="verdict ${verdict}">
    <span aria-hidden="true">${sign}</span> ${label}${winner && html`: <bdi>${winner}</bdi>`}
  </span>`;
}

// An interval with almost no data behind it would shrink all the others to dots.
export function usualRange(beliefs) {
  const width = (each) => each.ci_high - each.ci_low;
  const known = beliefs.filter((each) => width(each) >= 0).sort((a, b) => width(a) - width(b));
  const widest =
    known.length > 2 ? 12 * width(known[Math.floor((known.length - 1) * 0.8)]) : Infinity;
  const usual = known.filter((each) => width(each) <= widest);
  return [
    Math.min(...usual.map((each) => each.ci_low)),
    Math.max(...usual.map((each) => each.ci_high)),
  ];
}

export function scaleOf(rows) {
  const known = rows.filter((row) => row.ci_low != null && !row.flags?.includes("prior_dominated"));
  const [low, high] = usualRange(known.length ? known : rows);
  const margin = (high - low) / 25 || 1;
  return (x) => Math.min(Math.max((100 * (x - low + margin)) / (high - low + 2 * margin), 0), 100);
}

export function Bar({ of: { ci_low, ci_high, mean }, scale }) {
  if (ci_low == null || ci_high == null) return null;
  const [left, right] = [scale(ci_low), scale(ci_high)];
  return html`<span class="bar" aria-hidden="true">
    <span class="interval" style=${{ left: `${left}%`, width: `${right - left}%` }} />
    ${mean != null && scale(mean) % 100 > 0 && html`<span class="mean" style=${{ left: `${scale(mean)}%` }} />`}
  </span>`;
}

export const Problem = ({ error }) =>
  error && html`<p class="problem" role="alert">${sentence(error.message)}</p>`;

export const Choice = ({ label, value, options, onChange }) => html`<label>
  <span>${label}</span>
  <select aria-label=${label} value=${value} onChange=${(event) => onChange(event.target.value)}>
    ${options.map(([key, text]) => html`<option value=${key}>${text}</option>`)}
  </select>
</label>`;
