// The vendored libraries, and the page's address.

export const html = htm.bind(preact.h);
export const { render } = preact;
export const { useEffect, useLayoutEffect, useRef, useState } = preactHooks;

export function query(params) {
  const given = Object.entries(params)
    .flatMap(([name, value]) => [value].flat().map((each) => [name, each]))
    .filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (view, params = {}) => `#/${view}${query(params)}`;

function route() {
  const [, view = "", search = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}

export function useRoute() {
  const [current, set] = useState(route);
  useEffect(() => {
    const follow = () => set(route());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return current;
}

// Changes the address without adding to the browser's history.
export function amend(changes) {
  const { view, params } = route();
  location.replace(link(view, { ...params, ...changes }));
}

export function useTitle(text) {
  useEffect(() => void (document.title = `${text} · stream-bayes`), [text]);
}
