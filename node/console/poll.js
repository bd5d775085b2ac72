// Keeps a page up to date, and says so when it cannot.

import { Refusal, reasonOf } from "./api.js";
import { alarm, box, show } from "./dom.js";

/**
 * Calls `fetch` and then `draw` again and again, until the page is left.
 * @template Data
 * @param {AbortSignal} left Aborted when the visitor leaves the page.
 * @param {number} pauseMs
 * @param {(unwanted: AbortSignal) => Promise<Data>} fetch
 * @param {(data: Data) => void} draw
 */
export function poll(left, pauseMs, fetch, draw) {
  const status = box("status", box("empty", "Loading…"));
  let turn = new AbortController();
  let timer = 0;
  let hasDrawn = false;

  async function refresh() {
    clearTimeout(timer);
    turn.abort();
    turn = new AbortController();
    const unwanted = AbortSignal.any([turn.signal, left]);
    const started = performance.now();
    try {
      const data = await fetch(unwanted);
      if (unwanted.aborted) return;
      draw(data);
      show(status);
      hasDrawn = true;
    } catch (error) {
      if (unwanted.aborted) return;
      if (error instanceof Refusal && error.status === 401) {
        dispatchEvent(new CustomEvent("unauthenticated", { detail: error.message }));
        return;
      }
      const caveat = hasDrawn ? "\nWhat is shown below may be out of date." : "";
      show(status, alarm(reasonOf(error) + caveat));
    }
    // A node that is slow to answer is asked less often.
    timer = setTimeout(whenVisible, Math.max(pauseMs, 2 * (performance.now() - started)));
  }

  function whenVisible() {
    if (!document.hidden) return refresh();
    addEventListener("visibilitychange", refresh, { once: true, signal: left });
  }

  left.addEventListener("abort", () => clearTimeout(timer));
  refresh();
  return { status, refresh };
}
