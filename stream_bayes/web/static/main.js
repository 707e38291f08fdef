// The frame around every view.

import { follow, setToken, useAnswer, useStatus } from "./api.js";
import { Campaign } from "./campaign.js";
import { Campaigns } from "./campaigns.js";
import { Problem, count, span } from "./format.js";
import { Health } from "./health.js";
import { html, link, render, useEffect, useRef, useRoute } from "./kit.js";

const VIEWS = { "": Campaigns, campaign: Campaign, health: Health };
const NOTABLE_LAG = 10;

function staleness({ status, trouble }) {
  if (trouble?.offline) return "The dashboard's server does not answer.";
  if (trouble) return `Redis is away: ${trouble.error}`;
  if (status && !status.worker) {
    const last = status.heartbeat_at
      ? ` The last one stopped ${span(status.now - status.heartbeat_at)} ago.`
      : "";
    return `No worker is running.${last} Entries waiting: ${count(status.backlog)}.`;
  }
  return status?.lag > NOTABLE_LAG && `The worker is ${span(status.lag)} behind.`;
}

function Locked({ message }) {
  const submit = (event) => (
    event.preventDefault(),
    setToken(event.target.elements.token.value.trim())
  );
  return html`<form class="card narrow" onSubmit=${submit}>
    <h1>This dashboard needs a token</h1>
    <p class="aside">The server says: ${message}</p>
    <div class="controls">
      <label class="grow"><span>Token for reading</span><input name="token" type="password" required /></label>
      <button>Open</button>
    </div>
  </form>`;
}

function Page() {
  const { view, params } = useRoute();
  const live = useStatus();
  const metrics = useAnswer("metrics", {}, { campaign: null, poll: 5000 });
  const main = useRef();
  const first = useRef(true);
  useEffect(() => {
    if (!first.current) main.current.focus({ preventScroll: true });
    if (view) scrollTo(0, 0);
    first.current = false;
  }, [view]);
  const locked = [401, 403].includes(metrics.error?.status);
  const stale = !locked && staleness(live);
  const View = Object.hasOwn(VIEWS, view) ? VIEWS[view] : Campaigns;
  const metric = metrics.data?.find(({ name }) => name === params.metric) ?? metrics.data?.[0];
  const tab = (to, label) =>
    html`<a href=${link(to)} aria-current=${(view === "health") === (to === "health") ? "page" : null}>${label}</a>`;
  return html`
    <header>
      <a class="brand" href="#/"><img src="static/icon.svg" alt="" /><span>stream-bayes</span></a>
      <nav>${tab("", "Campaigns")}${tab("health", "Health")}</nav>
      ${live.status && html`<span class="pulse ${stale ? "stale" : "live"}">${stale ? "⚠ Stale" : "● Live"}</span>`}
    </header>
    <div role="status">${stale && html`<p class="banner"><strong>These figures may be out of date.</strong> ${stale}</p>`}</div>
    <main ref=${main} tabindex="-1">
      ${
        locked
          ? html`<${Locked} message=${metrics.error.message} />`
          : metric
            ? html`<${View} params=${params} metrics=${metrics.data} metric=${metric} status=${live.status} trouble=${live.trouble} />`
            : html`<${Problem} error=${metrics.error} />`
      }
    </main>
  `;
}

render(html`<${Page} />`, document.getElementById("page"));
follow();
