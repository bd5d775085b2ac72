// Why subscriptions lag.

import { get, Refusal, subscriptionRoute } from "./api.js";
import { badge, box, card, empty, html, table, verbatim } from "./dom.js";
import { count, duration } from "./format.js";
import { transactionLink } from "./transactions.js";

/** Each explanation takes a call to every owner of the topic. */
const MOST_EXPLAINED = 5;

/** @param {string | null} cause */
export function causeBadge(cause) {
  if (!cause) return "–";
  const isIntended = ["DELAY", "RATE_LIMIT", "PARENT_SEGMENT"].includes(cause);
  return badge(cause.toLowerCase().replaceAll("_", " "), isIntended ? "plain" : "warn");
}

/** @param {{msgBacklog: number, backlogAgeSeconds: number}} subscription */
export function backlogAge({ msgBacklog, backlogAgeSeconds }) {
  return msgBacklog > 0 ? duration(backlogAgeSeconds) : "–";
}

/**
 * Explains the subscriptions with the oldest backlogs. Any that the caller may not consume is left out.
 * @param {string} route
 * @param {TopicStats} stats
 * @returns {Promise<Explained[]>}
 */
export async function explainWorst(route, stats) {
  const held = Object.entries(stats.subscriptions).filter(([, it]) => it.lagCause);
  held.sort(([, a], [, b]) => b.backlogAgeSeconds - a.backlogAgeSeconds);
  const each = held.slice(0, MOST_EXPLAINED).map(async ([name]) => {
    try {
      return [{ name, ...(await get(`${subscriptionRoute(route, name)}/explain`)) }];
    } catch (error) {
      if (error instanceof Refusal && error.status !== 401) return [];
      throw error;
    }
  });
  return (await Promise.all(each)).flat();
}

/**
 * @param {Explained[]} explained
 * @param {boolean} hasParts
 */
export function lagCard(explained, hasParts) {
  const rows = explained.flatMap(({ name, findings }) => findings.map((it) => ({ name, ...it })));
  const leftOut = explained.reduce((sum, it) => sum + it.findingsLeftOut, 0);
  /** @type {import("./dom.js").Column<typeof rows[number]>[]} */
  const columns = [
    { title: "Subscription", cell: (it) => verbatim(it.name) },
    ...(hasParts ? [{ title: "Part", cell: partOf }] : []),
    { title: "Cause", cell: (it) => causeBadge(it.cause) },
    { title: "Reason", cell: reason },
    { title: "Message", cell: message },
    { title: "Consumer", cell: consumer },
  ];
  const more = leftOut > 0 && empty(`${count(leftOut)} more causes are not shown.`);
  return rows.length > 0 && card("Why they lag", table(columns, rows, ""), more);
}

/** @param {Finding} finding */
function partOf({ topic }) {
  return topic.split("-").at(-1);
}

/** @param {Finding} finding */
function reason({ reason, transaction }) {
  return box("reason", reason, transaction && box("", "See ", transactionLink(transaction)));
}

/** @param {Finding} finding */
function message({ messageId, key }) {
  if (!messageId) return "–";
  return box("", html("code", {}, messageId), key !== null && box("", "key ", verbatim(key)));
}

/** @param {Finding} finding */
function consumer({ consumerName, consumerAddress }) {
  if (consumerName === null) return "–";
  return box("", box("", verbatim(consumerName)), html("code", {}, consumerAddress));
}
