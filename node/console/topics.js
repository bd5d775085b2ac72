// The list of topics. The server searches, sorts and pages it, and loads none of them.

import { get, TopicRoutes } from "./api.js";
import { badge, box, button, changeQuery, html, show, table, verbatim } from "./dom.js";
import { bytes, count, since } from "./format.js";
import { poll } from "./poll.js";

const PAGE = 50;
const TYPING_PAUSE_MS = 200;

/**
 * @param {AbortSignal} left
 * @param {URLSearchParams} query In the API's own terms. The address keeps it.
 */
export function topicsPage(left, query) {
  const results = box("card");
  const pager = box("row pager");
  const path = () => `topics?${query}&limit=${PAGE}`;
  const { status, refresh } = poll(left, 10_000, (unwanted) => get(path(), unwanted), draw);

  /** @param {Record<string, string>} changes */
  function change(changes) {
    if (left.aborted) return;
    changeQuery("#/topics", query, { offset: "", ...changes });
    refresh();
  }

  /**
   * @param {string} name
   * @param {string} label
   * @param {string} placeholder
   */
  function field(name, label, placeholder) {
    const input = html("input", { type: "search", placeholder, value: query.get(name) ?? "" });
    let timer = 0;
    // Half a namespace's name would only be refused.
    input[name === "namespace" ? "onchange" : "oninput"] = () => {
      clearTimeout(timer);
      timer = setTimeout(() => change({ [name]: input.value.trim() }), TYPING_PAUSE_MS);
    };
    return html("label", {}, label, input);
  }

  /**
   * @param {string} title
   * @param {string} order
   */
  function sortable(title, order) {
    const isCurrent = (query.get("order") ?? "name") === order;
    const isDescending = query.get("descending") === "true";
    const descending = `${isCurrent ? !isDescending : order !== "name"}`;
    return {
      title: button(title, () => change({ order, descending })),
      sort: isCurrent ? (isDescending ? "descending" : "ascending") : "none",
    };
  }

  /** @param {FoundTopics} found */
  function draw({ topics, total }) {
    const offset = Number(query.get("offset"));
    if (offset > 0 && topics.length === 0) return change({});
    const whenEmpty =
      query.has("text") || query.has("namespace")
        ? "No topic matches."
        : "There are no topics yet. A topic is created when a client first uses it.";
    const isNumber = true;
    show(
      results,
      table(
        [
          { ...sortable("Topic", "name"), cell: (it) => topicLink(it.name) },
          { title: "Kind", cell: kind },
          { ...sortable("State", "loaded"), cell: (it) => loadedBadge(it.loaded) },
          {
            ...sortable("Created", "creationTime"),
            cell: (it) => since(it.creationTime),
            isNumber,
          },
          {
            ...sortable("Last publish", "lastPublishTime"),
            cell: (it) => since(it.lastPublishTime),
            isNumber,
          },
          { ...sortable("Backlog", "backlog"), cell: (it) => count(it.backlog), isNumber },
          { ...sortable("Size", "storageSize"), cell: (it) => bytes(it.storageSize), isNumber },
        ],
        topics,
        whenEmpty,
      ),
    );
    const turn = (/** @type {string} */ label, /** @type {number} */ step) => {
      const onclick = () =>
        change({ offset: `${Math.max(Number(query.get("offset")) + step, 0)}` });
      return html(
        "button",
        { onclick, disabled: step < 0 ? !offset : offset + step >= total },
        label,
      );
    };
    const range = `${count(offset + 1)}–${count(offset + topics.length)} of ${count(total)}`;
    show(
      pager,
      ...(total ? [html("span", {}, range), turn("Previous", -PAGE), turn("Next", PAGE)] : []),
    );
  }

  const filters = box(
    "row filters",
    field("text", "Search", "Any part of a name"),
    field("namespace", "Namespace", "All, or tenant/namespace"),
  );
  return box("stack", html("h1", {}, "Topics"), filters, status, results, pager);
}

/** @param {string} name */
export function topicLink(name) {
  const { namespace, local } = new TopicRoutes(name);
  const href = `#/topic?${new URLSearchParams({ name })}`;
  return html("a", { href, className: "name" }, html("span", {}, `${namespace}/`), verbatim(local));
}

/** @param {FoundTopic} topic */
function kind({ name, partitions }) {
  if (name.startsWith("topic://")) return "scalable";
  const shape = partitions === 0 ? "plain" : `${partitions} partition${partitions > 1 ? "s" : ""}`;
  return name.startsWith("non-persistent://") ? `${shape}, non-persistent` : shape;
}

/** @param {boolean} isLoaded */
export function loadedBadge(isLoaded) {
  return isLoaded ? badge("loaded", "good") : badge("closed", "plain");
}
