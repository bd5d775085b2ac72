// The audit log, newest first.

import { get } from "./api.js";
import { badge, box, button, changeQuery, html, show, table, verbatim } from "./dom.js";
import { count, dateAndTime } from "./format.js";
import { poll } from "./poll.js";

const CHOICES = {
  kind: ["change", "peek", "attach", "read", "sign_in", "loss"],
  outcome: ["ok", "refused", "failed", "unknown"],
};

/** @type {import("./dom.js").Column<AuditRecord>[]} */
const COLUMNS = [
  { title: "Time", cell: (it) => dateAndTime(it.time) },
  { title: "Role", cell: (it) => verbatim(it.role || "–") },
  { title: "From", cell: (it) => box("", html("code", {}, it.address), box("", it.protocol)) },
  { title: "Action", cell: (it) => it.action || it.kind },
  { title: "Target", cell: (it) => verbatim(it.target || "–") },
  { title: "Outcome", cell: outcome },
  {
    title: "Detail",
    cell: (it) => box("reason", box("", verbatim(it.detail)), box("", verbatim(it.error))),
  },
];

/**
 * @param {AbortSignal} left
 * @param {URLSearchParams} query In the API's own terms. The address keeps it.
 */
export function auditPage(left, query) {
  const results = box("card");
  const fetch = (/** @type {AbortSignal} */ unwanted) => get(`audit?${query}`, unwanted);
  const { status, refresh } = poll(left, 10_000, fetch, draw);

  /**
   * @param {string} name
   * @param {string} value
   */
  function change(name, value) {
    if (left.aborted) return;
    query.delete("pageToken");
    changeQuery("#/audit", query, { [name]: value });
    refresh();
  }

  /** @param {AuditPage} page */
  function draw({ records, nextPageToken }) {
    const none = nextPageToken ? "None of these records matches." : "No record matches.";
    const older = nextPageToken && button("Older", () => change("pageToken", nextPageToken));
    // The value makes it differ from the last page's button, which `show` would otherwise keep.
    if (older) older.value = nextPageToken;
    const newest = query.has("pageToken") && button("Newest", () => change("pageToken", ""));
    show(results, table(COLUMNS, records, none), box("row actions", newest, older));
  }

  /**
   * @param {string} label
   * @param {string[]} [choices]
   */
  function field(label, choices) {
    const name = label.toLowerCase();
    const options = ["", ...(choices ?? [])].map((value) =>
      html("option", { value }, value || "any"),
    );
    const input = choices ? html("select", {}, ...options) : html("input", { type: "search" });
    input.value = query.get(name) ?? "";
    input.onchange = () => change(name, input.value.trim());
    return html("label", {}, label, input);
  }

  const filters = box(
    "row filters",
    ...["Role", "Target", "Action"].map((label) => field(label)),
    field("Kind", CHOICES.kind),
    field("Outcome", CHOICES.outcome),
  );
  return box("stack", html("h1", {}, "Audit"), filters, status, results);
}

/** @param {AuditRecord} record */
function outcome({ outcome, count: times }) {
  const tone = outcome === "ok" ? "good" : outcome === "refused" ? "bad" : "warn";
  return box("row", badge(outcome, tone), times > 1 && `${count(times)} times`);
}
