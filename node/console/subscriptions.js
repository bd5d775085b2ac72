// The subscriptions that are furthest behind. The server ranks them, and loads no topic.

import { get } from "./api.js";
import { alarm, box, button, changeQuery, html, show, table, verbatim } from "./dom.js";
import { count } from "./format.js";
import { backlogAge, causeBadge } from "./lag.js";
import { poll } from "./poll.js";
import { topicLink } from "./topics.js";

const isNumber = true;

/**
 * @param {AbortSignal} left
 * @param {URLSearchParams} query In the API's own terms. The address keeps it.
 */
export function subscriptionsPage(left, query) {
  const results = box("card");
  const fetch = (/** @type {AbortSignal} */ unwanted) => get(`subscriptions?${query}`, unwanted);
  const { status, refresh } = poll(left, 10_000, fetch, draw);

  /**
   * @param {string} name
   * @param {string} value
   */
  function change(name, value) {
    if (left.aborted) return;
    changeQuery("#/subscriptions", query, { [name]: value });
    refresh();
  }

  /**
   * @param {string} title
   * @param {string} order
   */
  function sortable(title, order) {
    const sort = (query.get("order") ?? "age") === order ? "descending" : "none";
    return { title: button(title, () => change("order", order)), sort, isNumber };
  }

  /** @param {Ranking} ranking */
  function draw({ subscriptions, isPartial }) {
    show(
      results,
      isPartial && alarm("Some owners did not answer in time, so backlogs may be missing."),
      table(
        [
          { title: "Topic", cell: (it) => topicLink(it.topic) },
          { title: "Subscription", cell: (it) => verbatim(it.subscription) },
          { title: "Held up by", cell: (it) => causeBadge(it.lagCause) },
          { ...sortable("Backlog", "backlog"), cell: (it) => count(it.msgBacklog) },
          { ...sortable("Age", "age"), cell: backlogAge },
        ],
        subscriptions,
        "No subscription has a backlog.",
      ),
    );
  }

  const placeholder = "All, or tenant/namespace";
  const input = html("input", { type: "search", placeholder, value: query.get("namespace") ?? "" });
  input.onchange = () => change("namespace", input.value.trim());
  const filters = box("row filters", html("label", {}, "Namespace", input));
  return box("stack", html("h1", {}, "Lag"), filters, status, results);
}
