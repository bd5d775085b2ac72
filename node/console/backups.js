// The backups that are kept, and the job that makes or verifies one.

import { call, get } from "./api.js";
import { confirmAction } from "./confirm.js";
import {
  alarm,
  badge,
  box,
  button,
  card,
  empty,
  html,
  show,
  table,
  tile,
  verbatim,
} from "./dom.js";
import { bytes, count, duration, since } from "./format.js";
import { poll } from "./poll.js";

const isNumber = true;

/** @param {AbortSignal} left */
export function backupsPage(left) {
  const results = box("stack");
  const { status, refresh } = poll(left, 2_000, (unwanted) => get("backups", unwanted), draw);

  function create() {
    confirmAction({
      verb: "Back up",
      object: ["the cluster"],
      effect: "It goes on serving. Only what the object store lacks is uploaded.",
      run: () => call("POST", "backups").then(refresh),
    });
  }

  /** @param {Backup} backup */
  function actions({ id, state }) {
    const path = `backups/${encodeURIComponent(id)}`;
    const verify = () =>
      confirmAction({
        verb: "Verify",
        object: [`backup ${id}`],
        effect: "All of it is read from the object store.",
        run: () => call("POST", `${path}/verify`).then(refresh),
      });
    const remove = () =>
      confirmAction({
        verb: "Delete",
        object: [`backup ${id}`],
        effect: "It can no longer be restored.",
        run: () => call("DELETE", path).then(refresh),
      });
    return state === "COMPLETE" && box("", button("Verify", verify), " ", button("Delete", remove));
  }

  /** @param {BackupList} list */
  function draw({ backups, job, intervalSeconds, store }) {
    if (store === null) {
      show(results, empty("The nodes have no object store. Set object_store.url."));
      return;
    }
    const newest = backups.filter((it) => it.state === "COMPLETE" && !it.damage).at(-1);
    const schedule = intervalSeconds > 0 ? `one every ${duration(intervalSeconds)}` : "no schedule";
    const rows = table(
      [
        { title: "Id", cell: (it) => html("code", { title: it.url }, it.id) },
        { title: "State", cell: (it) => it.state.toLowerCase() },
        { title: "Began", cell: (it) => since(it.time), isNumber },
        { title: "Size", cell: (it) => bytes(it.bytes), isNumber },
        { title: "Verified", cell: verified },
        { title: "", cell: actions },
      ],
      [...backups].reverse(),
      "There is no backup yet.",
    );
    show(
      results,
      job?.status === "ERROR" && alarm(`Backup ${job.backup}: ${job.lastError}`),
      box(
        "tiles",
        tile("Newest", since(newest?.time ?? null), schedule),
        job?.status === "RUNNING"
          ? running(job)
          : tile("Kept", count(backups.length), button("Back up now", create)),
      ),
      card("In the object store", verbatim(store), rows),
    );
  }

  return box("stack", html("h1", {}, "Backups"), status, results);
}

/** @param {Backup} backup */
function verified({ damage, verifiedTime }) {
  return damage ? box("", badge("damaged", "bad"), " ", damage) : since(verifiedTime);
}

/** @param {BackupJob} job */
function running({ action, doneLedgers, totalLedgers, bytes: done }) {
  const progress = html("progress", { max: totalLedgers || 1, value: doneLedgers });
  return tile(action === "VERIFY" ? "Verifying" : "Backing up", bytes(done), progress);
}
