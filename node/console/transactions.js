// The open transactions, oldest first, and what one of them has done.

import { call, get } from "./api.js";
import { confirmAction } from "./confirm.js";
import { alarm, box, button, card, empty, html, show, table, verbatim } from "./dom.js";
import { count, duration, since } from "./format.js";
import { poll } from "./poll.js";

const isNumber = true;

/** @param {string} id */
export function transactionLink(id) {
  return html("a", { href: `#/transactions?${new URLSearchParams({ id })}` }, id);
}

/**
 * @param {AbortSignal} left
 * @param {string | null} id Without one, it lists them.
 */
export function transactionsPage(left, id) {
  const results = box("stack");
  const path = id ? `transactions/${encodeURIComponent(id)}` : "transactions";
  const fetch = (/** @type {AbortSignal} */ unwanted) => get(path, unwanted);
  const { status, refresh } = poll(left, 5_000, fetch, (data) => (id ? one(data) : all(data)));

  /** @param {Transaction[]} transactions */
  function summary(transactions) {
    return table(
      [
        { title: "Id", cell: (it) => transactionLink(it.id) },
        { title: "Status", cell: (it) => it.status.toLowerCase().replace("_", " ") },
        { title: "Role", cell: (it) => (it.role === null ? "–" : verbatim(it.role)) },
        { title: "Opened", cell: (it) => since(it.openTimestamp || null), isNumber },
        { title: "Timeout", cell: timeout, isNumber },
        { title: "", cell: (it) => it.status === "OPEN" && button("Abort", () => abort(it.id)) },
      ],
      transactions,
      "No transaction is open.",
    );
  }

  /** @param {string} id */
  function abort(id) {
    confirmAction({
      verb: "Abort",
      object: [`transaction ${id}`],
      effect: "What it has sent is never delivered, and what it has acked is delivered again.",
      run: () => call("POST", `../v3/transactions/abortTransaction/0/${id}`).then(refresh),
    });
  }

  /** @param {{transactions: Transaction[], total: number}} list */
  function all({ transactions, total }) {
    const more = total - transactions.length;
    const note = more > 0 && empty(`${count(more)} more are not shown.`);
    show(results, box("card", summary(transactions), note));
  }

  /** @param {Transaction} transaction */
  function one(transaction) {
    const parts = table(
      [
        { title: "Topic", cell: (it) => verbatim(it.topic) },
        { title: "Sent", cell: (it) => count(it.sentMessages), isNumber },
        { title: "Holds back from", cell: (it) => it.startPosition ?? "–" },
        { title: "Acked entries", cell: acks },
      ],
      transaction.parts,
      "Nothing yet.",
    );
    show(
      results,
      transaction.isPartial && alarm("Some nodes did not answer in time."),
      box("card", summary([transaction])),
      transaction.status === "OPEN" && card("What it has done", parts),
    );
  }

  return box("stack", html("h1", {}, id ? `Transaction ${id}` : "Transactions"), status, results);
}

/** @param {Transaction} transaction */
function timeout({ timeoutMs }) {
  return timeoutMs > 0 ? duration(Math.ceil(timeoutMs / 1000)) : "–";
}

/** @param {Transaction["parts"][number]} part */
function acks(part) {
  const lines = Object.entries(part.acks).map(([name, { entries, cumulativePosition }]) =>
    box("", verbatim(name), cumulativePosition ? `: up to ${cumulativePosition}` : `: ${entries}`),
  );
  return box("", ...lines);
}
