// One campaign.

import { useAnswer } from "./api.js";
import { place } from "./campaigns.js";
import { DensityChart, HistoryChart } from "./charts.js";
import {
  Bar,
  Choice,
  FlagNotes,
  Problem,
  Verdict,
  chance,
  count,
  figure,
  moment,
  percent,
  range,
  scaleOf,
  sentence,
  term,
} from "./format.js";
import { amend, html, useRef, useState, useTitle } from "./kit.js";

const PERIODS = [
  ["", "Automatic"],
  ["5m", "5 minutes"],
  ["1h", "Hours"],
  ["1d", "Days"],
  ["7d", "Weeks"],
];
const PRIOR_LABELS = { mean: "I expected about", strength: "as surely as from this much data" };

export function Campaign({ params, metrics, metric }) {
  const name = params.name?.trim() ?? "";
  useTitle(name);
  const { data, error, current } = useAnswer("campaign", { name }, { campaign: name });
  const all = (current && data?.posteriors) || [];
  const present = metrics.filter((each) => all.some((row) => row.metric === each.name));
  const chosen = present.includes(metric) ? metric : present[0];
  const [whole, ...arms] = all.filter((row) => row.metric === chosen?.name);
  arms.sort((a, b) => a.variant.localeCompare(b.variant, "en", { numeric: true }));
  return html`
    <p class="back"><a href=${place.address}>← All campaigns</a></p>
    <div class="controls">
      <h1 class="grow"><bdi>${name}</bdi></h1>
      ${
        present.length > 1 &&
        html`<${Choice} label="Metric" value=${chosen.name}
        options=${present.map((each) => [each.name, each.name])} onChange=${(to) => amend({ metric: to, variant: null })} />`
      }
    </div>
    ${
      whole
        ? html`<div key=${`${name}/${chosen.name}`}>
          <${Summary} whole=${whole} metric=${chosen} />
          ${arms.length > 0 && html`<${Experiment} whole=${whole} arms=${arms} metric=${chosen} />`}
          <${Belief} whole=${whole} metric=${chosen} />
          <${History} whole=${whole} metric=${chosen} params=${params} />
        </div>`
        : html`<${Problem} error=${current && error} />`
    }
  `;
}

function Summary({ whole, metric }) {
  return html`<section class="card">
    <dl class="figures">
      <div><dt>${sentence(metric.quantity)}</dt><dd class="large">${figure(whole.mean, metric, whole.sd)}</dd></div>
      <div><dt>${whole.ci_level * 100}% interval</dt><dd>${range(whole, metric)}</dd></div>
      ${metric.statistics.slice(0, 2).map((key) => html`<div><dt>${term(key)}</dt><dd>${count(whole[key])}</dd></div>`)}
      ${whole.last_event_at && html`<div><dt>Last event</dt><dd>${moment(whole.last_event_at)}</dd></div>`}
    </dl>
    <p class="aside">${sentence(metric.description)}.</p>
    <${FlagNotes} flags=${whole.flags} />
  </section>`;
}

function Experiment({ whole, arms, metric }) {
  const scale = scaleOf(arms);
  const lift = (arm) => percent(arm.lift_low, "always") + " to " + percent(arm.lift_high, "always");
  const columns = [
    [term(metric.volume), (arm) => count(arm[metric.volume])],
    [
      "Lift",
      (arm) =>
        html`${percent(arm.lift, "always")}${arm.lift != null && html`<small>${lift(arm)}</small>`}`,
    ],
    ["Beats control", (arm) => chance(arm.p_beats_control)],
    ["Chance of best", (arm) => chance(arm.p_best)],
    [
      "Expected loss",
      (arm) =>
        figure(
          arm.expected_loss < Math.abs(arm.mean) / 1e5 ? 0 : arm.expected_loss,
          metric,
          null,
          2,
        ),
    ],
    ["Suggested traffic", (arm) => percent(arm.weight)],
  ];
  return html`<section class="card">
    <h2>Which variant is best?</h2>
    <p class="ruling"><${Verdict} of=${whole} /> ${whole.reason}</p>
    <table class="arms">
      <thead><tr>
        <th scope="col">Variant</th><th scope="col" class="number">Estimate</th><th scope="col">Interval</th>
        ${columns.map(([heading]) => html`<th scope="col" class="number">${heading}</th>`)}
      </tr></thead>
      <tbody>${arms.map(
        (arm) => html`<tr key=${arm.variant}>
        <th scope="row"><bdi>${arm.variant}</bdi>${arm.variant === whole.control && html` <span class="flag">control</span>`}</th>
        <td class="number" data-label="Estimate">${figure(arm.mean, metric, arm.sd)}<small>${range(arm, metric)}</small></td>
        <td class="drawn"><${Bar} of=${arm} scale=${scale} /></td>
        ${columns.map(([heading, cell]) => html`<td class="number" data-label=${heading}>${cell(arm)}</td>`)}
      </tr>`,
      )}</tbody>
    </table>
    <p class="aside">
      Act on the verdict, which is safe to watch. A high chance of being best comes and goes by luck.
      ${whole.first_verdict && ` The first verdict was ${whole.first_winner ? `a win for "${whole.first_winner}"` : whole.first_verdict}, at ${moment(whole.first_verdict_at)}.`}
      ${whole.users_in_several_variants > 0 && ` Users seen in more than one variant: ${count(whole.users_in_several_variants)}.`}
    </p>
  </section>`;
}

function Belief({ whole, metric }) {
  const [prior, setPrior] = useState("");
  const [mistake, setMistake] = useState(false);
  const asked = { name: whole.campaign, metric: metric.name };
  const plain = useAnswer("density", asked, { campaign: whole.campaign });
  const other = useAnswer(
    prior && !mistake && "density",
    { ...asked, prior },
    { campaign: whole.campaign },
  );
  const data = other.data ?? plain.data;
  const form = useRef();
  const read = () => {
    const fields = [...form.current.querySelectorAll("input")];
    const value = (field) => field.valueAsNumber / (field.dataset.percent ? 100 : 1);
    setMistake(
      fields.some(
        (field) => field.dataset.percent && field.value && !(value(field) > 0 && value(field) < 1),
      ),
    );
    setPrior(
      fields.every((field) => field.value)
        ? fields.map((field) => `${field.name} = ${value(field).toExponential()}`).join(", ")
        : "",
    );
  };
  return html`<section class="card">
    <h2>What we believe</h2>
    <p class="aside">
      The higher the curve, the likelier that value. The shaded part is the ${whole.ci_level * 100}% interval.
      ${whole.variants?.length > data?.curves.length && ` Variants drawn: ${data.curves.length} of ${count(whole.variants.length)}.`}
    </p>
    ${data?.x.length > 0 && html`<${DensityChart} data=${data} metric=${metric} />`}
    ${data?.x.length === 0 && html`<p>There is too little data for a curve.</p>`}
    <form ref=${form} onInput=${read} onReset=${() => (setPrior(""), setMistake(false))} onSubmit=${(event) => event.preventDefault()}>
      <h3>What if my prior were…</h3>
      <div class="controls">
        ${metric.prior_keys.map((key) => {
          const inPercent = key === "mean" && metric.is_chance;
          return html`<label>
            <span>${PRIOR_LABELS[key] ?? key}${inPercent ? " (%)" : ""}</span>
            <input name=${key} type="number" step="any" data-percent=${inPercent || null} />
          </label>`;
        })}
        <button type="reset">Clear</button>
      </div>
      <${Problem} error=${mistake ? { message: "A rate must lie between 0 and 100%." } : other.current && other.error} />
      <output>${other.data?.what_if.map(
        (curve) => html`<p>
        Then ${curve.variant ? html`<bdi>${curve.variant}</bdi>` : "the estimate"} would be
        ${" "}<strong>${figure(curve.mean, metric, whole.sd)}</strong> (${range({ ...curve, sd: whole.sd }, metric)}).
      </p>`,
      )}</output>
      <p class="aside">This changes nothing that is stored. The prior in force is ${data?.prior ?? "…"}.</p>
    </form>
  </section>`;
}

function History({ whole, metric, params }) {
  const variants = whole.variants ?? [];
  const variant = variants.includes(params.variant) ? params.variant : "";
  const every = PERIODS.some(([key]) => key === params.every) ? params.every : "";
  const asked = { name: whole.campaign, metric: metric.name, variant, every };
  const { data, error } = useAnswer("history", asked, { campaign: whole.campaign, rest: 1500 });
  return html`<section class="card">
    <div class="controls">
      <h2 class="grow">History</h2>
      ${
        variants.length > 0 &&
        html`<${Choice} label="Variant" value=${variant}
        options=${[["", "All together"], ...variants.map((each) => [each, each])]} onChange=${(to) => amend({ variant: to })} />`
      }
      <${Choice} label="Periods" value=${every} options=${PERIODS} onChange=${(to) => amend({ every: to })} />
    </div>
    ${data?.periods.some((period) => period.cumulative.ci_low != null || period.posterior.ci_low != null) ? html`<${HistoryChart} data=${data} metric=${metric} />` : html`<${Problem} error=${error} />${data && html`<p>There is too little data for a history.</p>`}`}
    ${data?.changes.slice(-10).map(
      ({ at, before, after }) => html`<p class="change">
      <strong>${after > before ? "▲ Rose" : "▼ Fell"}</strong> from ${figure(before, metric)} to ${figure(after, metric)} at about ${moment(at)}.
    </p>`,
    )}
  </section>`;
}
