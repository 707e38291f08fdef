// The list of campaigns.

import { request, useAnswer } from "./api.js";
import {
  Bar,
  Choice,
  Flags,
  Problem,
  Verdict,
  count,
  figure,
  range,
  scaleOf,
  sentence,
  term,
} from "./format.js";
import {
  amend,
  html,
  link,
  useEffect,
  useLayoutEffect,
  useRef,
  useState,
  useTitle,
} from "./kit.js";

const PAGE = 50;
const SORTS = [
  ["lower", "Most surely good"],
  ["mean", "Best estimate"],
  ["volume", "Volume"],
  ["name", "Name"],
];

// Where the reader was in the list.
export const place = { address: "#/", scroll: 0 };

function usePlace() {
  useLayoutEffect(() => {
    const note = () =>
      /^#?\/?(\?|$)/.test(location.hash) &&
      Object.assign(place, { address: location.hash || "#/", scroll: scrollY });
    if (place.address === (location.hash || "#/")) scrollTo(0, place.scroll);
    note();
    for (const name of ["scroll", "hashchange"]) addEventListener(name, note);
    return () => ["scroll", "hashchange"].forEach((name) => removeEventListener(name, note));
  }, []);
}

export function Campaigns({ params, metrics, metric, status }) {
  useTitle("Campaigns");
  const { search = "", reverse } = params;
  const sort = SORTS.some(([key]) => key === params.sort) ? params.sort : "lower";
  const page = Math.min(Math.max(parseInt(params.page, 10) || 1, 1), 1e7);
  const asked = {
    metric: metric.name,
    sort,
    search,
    reverse: reverse && true,
    limit: PAGE,
    offset: (page - 1) * PAGE,
  };
  const { data, total, error, key, current } = useAnswer("posteriors", asked, { keep: true });
  usePlace();
  const [failure, setFailure] = useState();
  const choose = (changes) => amend({ page: null, ...changes });
  if (current && data && !total && !search && !status?.campaigns) return html`<${Welcome} />`;
  const rows = data?.every((row) => row.metric === metric.name) ? data : null;
  return html`
    <h1>Campaigns</h1>
    <p class="aside">${sentence(metric.description)}</p>
    <div class="controls">
      <${Search} value=${search} onChange=${(text) => choose({ search: text })} />
      <${Choice} label="Metric" value=${metric.name} options=${metrics.map(({ name }) => [name, name])}
        onChange=${(name) => choose({ metric: name })} />
      <${Choice} label="Sort by" value=${sort} options=${SORTS} onChange=${(by) => choose({ sort: by })} />
      <button aria-pressed=${!!reverse} onClick=${() => choose({ reverse: reverse ? null : 1 })}>
        ${reverse ? "↑ Reversed" : "↓ Reverse"}
      </button>
      <button onClick=${() => download(metric.name).then(setFailure, setFailure)}>Export CSV</button>
    </div>
    <${Problem} error=${failure ?? (!rows && error)} />
    ${rows?.length > 0 && html`<${Table} rows=${rows} metric=${metric} asked=${key} />`}
    ${
      rows?.length === 0 &&
      html`<p class="card">
      ${total ? "This page is past the end." : search ? "No campaign's name contains that." : `No campaign has had an event that ${metric.name} counts.`}
    </p>`
    }
    ${total > 0 && html`<${Pages} page=${page} total=${total} />`}
  `;
}

function Search({ value, onChange }) {
  const input = useRef();
  // The address lags behind fast typing, and must not overwrite it.
  useEffect(
    () => void (document.activeElement === input.current || (input.current.value = value)),
    [value],
  );
  return html`<label class="grow">
    <span>Search</span>
    <input ref=${input} type="search" maxlength="256" placeholder="Part of a name" onInput=${(event) => onChange(event.target.value)} />
  </label>`;
}

function Table({ rows, metric, asked }) {
  const table = useRef();
  const shown = useRef({});
  // Rows keep their places under the pointer or the keyboard, and only their figures move.
  const held = shown.current.asked === asked && table.current?.matches(":hover, :focus-within");
  const name = held ? shown.current.rows.map((row) => row.campaign) : [];
  const strayed = name.some((each) => !rows.some((row) => row.campaign === each));
  const own = useAnswer(strayed && "posteriors", { metric: metric.name, name });
  if (held) {
    const fresh = new Map(
      [...((own.current && own.data) || []), ...rows].map((row) => [row.campaign, row]),
    );
    const kept = shown.current.rows.map((row) => fresh.get(row.campaign) ?? row);
    const names = new Set(kept.map((row) => row.campaign));
    rows = [...kept, ...rows.filter((row) => !names.has(row.campaign))].slice(0, PAGE);
  }
  shown.current = { asked, rows };
  const [, redraw] = useState();
  const release = () => setTimeout(() => redraw({}));
  const scale = scaleOf(rows);
  const interval = `${rows[0].ci_level * 100}% interval`;
  return html`<table ref=${table} class="card rows" onMouseLeave=${release} onFocusOut=${release}>
    <thead><tr>
      <th scope="col">Campaign</th><th scope="col" class="number">Estimate</th>
      <th scope="col" colspan="2">${interval}</th>
      <th scope="col" class="number">${term(metric.volume)}</th><th scope="col">Verdict and flags</th>
    </tr></thead>
    <tbody>
      ${rows.map(
        (row) => html`<tr key=${row.campaign}>
        <th scope="row"><a href=${link("campaign", { name: row.campaign, metric: metric.name })}><bdi>${row.campaign}</bdi></a></th>
        <td class="number estimate">${figure(row.mean, metric, row.sd)}</td>
        <td class="drawn"><${Bar} of=${row} scale=${scale} /></td>
        <td class="range">${range(row, metric)}</td>
        <td class="number volume" data-unit=${term(metric.volume).toLowerCase()}>${count(row[metric.volume])}</td>
        <td class="notes"><${Verdict} of=${row} /><${Flags} flags=${row.flags} /></td>
      </tr>`,
      )}
    </tbody>
  </table>`;
}

function Pages({ page, total }) {
  const last = Math.ceil(total / PAGE);
  const turn = (to) => (amend({ page: to }), scrollTo(0, 0));
  return html`<nav class="controls pages" aria-label="Pages">
    <span class="grow aside">${count(total)} campaign${total === 1 ? "" : "s"}${last > 1 && `, page ${count(page)} of ${count(last)}`}</span>
    ${
      (last > 1 || page > 1) &&
      html`
      <button disabled=${page <= 1} onClick=${() => turn(Math.min(page - 1, last))}>Previous</button>
      <button disabled=${page >= last} onClick=${() => turn(page + 1)}>Next</button>`
    }
  </nav>`;
}

function Welcome() {
  const address = new URL("api/events", location.href);
  const body =
    '[{"campaign": "spring", "event": "impression", "count": 1000},\n     {"campaign": "spring", "event": "click", "count": 15}]';
  return html`<section class="card narrow">
    <h1>Send your first event</h1>
    <p>Nothing has been counted yet. Try either of these, and this page will change by itself.</p>
    <h2>From a terminal</h2>
    <pre>${"stream-bayes send spring impression --count 1000\nstream-bayes send spring click --count 15"}</pre>
    <h2>Over HTTP</h2>
    <pre>${`curl ${address} \\\n -d '${body}'`}</pre>
    <p class="aside">A worker does the counting. <code>stream-bayes up</code> runs one beside this page.</p>
  </section>`;
}

async function download(metric) {
  const href = URL.createObjectURL(await (await request("export.csv", { metric })).blob());
  Object.assign(document.createElement("a"), { href, download: "posteriors.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
