// Asking the server, and asking again when it says that something has changed.

import { query, useEffect, useRef, useState } from "./kit.js";

const SILENCE = 5000;
const listeners = new Set();
const tell = (kind, data) => listeners.forEach((listener) => listener(kind, data));

export function setToken(token) {
  sessionStorage.setItem("token", token);
  location.reload();
}

export async function request(path, params = {}, signal = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}${query(params)}`, { headers, signal });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const text = typeof detail === "string" ? detail : (detail?.[0]?.msg ?? response.statusText);
  throw Object.assign(new Error(text), { status: response.status });
}

// EventSource cannot send a token, so the stream is read by hand.
async function listen() {
  const abort = new AbortController();
  let timer = setTimeout(() => abort.abort(), SILENCE);
  const response = await request("updates", {}, abort.signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  tell("update", { more: true });
  // A browser allows a site few connections, so a hidden tab gives up its own.
  for (let text = ""; !document.hidden;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the stream ended");
    clearTimeout(timer);
    timer = setTimeout(() => abort.abort(), SILENCE);
    const events = (text + value).split("\n\n");
    text = events.pop();
    for (const [, kind, data] of events.map(
      (each) => each.match(/^event: (.*)\ndata: (.*)$/s) ?? [],
    )) {
      if (kind) tell(kind, JSON.parse(data));
    }
  }
  abort.abort();
}

export async function follow() {
  for (;;) {
    if (!document.hidden) {
      await listen().catch(({ status, message }) =>
        tell("status", { offline: true, status, message }),
      );
    }
    await new Promise((resume) => setTimeout(resume, 500));
  }
}

function useListener(listener, dependencies) {
  useEffect(() => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  }, dependencies);
}

// The last good status is kept beside any trouble.
export function useStatus() {
  const [state, set] = useState({});
  useListener((kind, data) => {
    if (kind !== "status") return;
    set((old) => (data.error || data.offline ? { ...old, trouble: data } : { status: data }));
  }, []);
  return state;
}

// With `keep`, a view that the reader comes back to is drawn at once, so it can be scrolled.
let kept = {};

// The answer is fetched again when `campaign` changes, or any if none is given, and every `poll` ms.
export function useAnswer(path, params = {}, { campaign, keep, rest = 400, poll = 15_000 } = {}) {
  const key = path && path + query(params);
  const [state, set] = useState(() => (keep && kept.key === key ? kept : {}));
  if (keep) kept = state;
  const wanted = useRef(() => {});
  useEffect(() => {
    if (!key) return undefined;
    let [over, busy, again] = [false, false, false];
    const load = async () => {
      again = busy;
      if (busy || over || document.hidden) return;
      busy = true;
      try {
        const response = await request(path, params);
        const [data, total] = [
          await response.json(),
          Number(response.headers.get("X-Total-Count")),
        ];
        if (!over) set({ key, data, total });
      } catch (error) {
        // What was last known stays in view while the server is in trouble.
        const passing = (old) => old.key === key && !(error.status < 500);
        if (!over) set((old) => ({ ...(passing(old) && old), key, error }));
      }
      setTimeout(() => ((busy = false), again && load()), rest);
    };
    const timer = setInterval((wanted.current = load), poll);
    load();
    return () => ((over = true), clearInterval(timer));
  }, [key]);
  useListener(
    (kind, data) => {
      if (kind !== "update") return;
      if (campaign === undefined || data.more || data.campaigns.includes(campaign))
        wanted.current();
    },
    [campaign],
  );
  return key ? { ...state, current: state.key === key } : {};
}
