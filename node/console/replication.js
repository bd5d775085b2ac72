// The links to other clusters, and the import from one.

import { get } from "./api.js";
import { alarm, badge, box, card, html, show, table, verbatim } from "./dom.js";
import { count, duration, rate } from "./format.js";
import { poll } from "./poll.js";

const isNumber = true;

/** @param {AbortSignal} left */
export function replicationPage(left) {
  const results = box("stack");
  /** @type {(unwanted: AbortSignal) => Promise<[ClusterList, ImportStatus]>} */
  const read = (unwanted) => Promise.all([get("cluster/peers", unwanted), get("import", unwanted)]);
  const { status } = poll(left, 2_000, read, ([list, imported]) =>
    show(
      results,
      (list.isPartial || imported.isPartial) && alarm("Some nodes did not answer in time."),
      peersCard(list),
      imported.state !== "NONE" && importCard(imported),
    ),
  );
  return box("stack", html("h1", {}, "Replication"), status, results);
}

/** @param {Peer} peer */
function linkState({ connected, failingTopics }) {
  if (!connected) return badge("down", "bad");
  return failingTopics > 0 ? badge(`${count(failingTopics)} failing`, "bad") : badge("up", "good");
}

/** @param {ClusterList} list */
function peersCard({ name, peers }) {
  const rows = table(
    [
      { title: "Peer", cell: (it) => it.name },
      { title: "State", cell: linkState },
      { title: "Backlog", cell: (it) => count(it.backlog), isNumber },
      { title: "Lag", cell: (it) => duration(it.delaySeconds), isNumber },
      { title: "Out", cell: (it) => rate(it.msgRateOut), isNumber },
      { title: "Dropped", cell: (it) => count(it.dropped), isNumber },
      { title: "Last error", cell: (it) => it.lastError },
    ],
    peers,
    "There is no peer. Add one with geminga clusters create.",
  );
  return card(`Peers of ${name}`, rows);
}

/** @param {ImportStatus} status */
function importCard({ state, source, partitions, objections, problems }) {
  const rows = table(
    [
      { title: "Topic", cell: (it) => it.topic },
      { title: "Copied", cell: (it) => count(it.copied), isNumber },
      { title: "Backlog", cell: (it) => count(it.backlog), isNumber },
      { title: "Lag", cell: (it) => duration(it.lagSeconds), isNumber },
      { title: "State", cell: (it) => it.lastError || it.objection || "ready" },
      { title: "Warning", cell: (it) => it.warning },
    ],
    partitions,
    "No topic is being followed.",
  );
  const notes = [...objections, ...problems].map((it) => alarm(`${it.subject}: ${it.reason}`));
  return card(`Import: ${state.toLowerCase()}`, verbatim(source), ...notes, rows);
}
