// Asks before an action, and shows the server's reason if it is refused.

import { reasonOf } from "./api.js";
import { alarm, box, button, html, show } from "./dom.js";

/**
 * @param {object} action
 * @param {string} action.verb
 * @param {Child[]} action.object
 * @param {string} action.effect
 * @param {string} [action.forcing] What forcing it means, if it can be forced.
 * @param {(force: boolean) => Promise<unknown>} action.run
 */
export function confirmAction({ verb, object, effect, forcing, run }) {
  const outcome = box("status");
  const force = html("input", { type: "checkbox" });
  const proceed = html("button", { className: "primary" }, verb);
  const cancel = button("Cancel", () => dialog.close());
  const dialog = html(
    "dialog",
    { onclose: () => dialog.open || dialog.remove() },
    html("h2", {}, `${verb} `, ...object, "?"),
    html("p", {}, effect),
    forcing && html("label", { className: "row" }, force, forcing),
    outcome,
    box("row", cancel, proceed),
  );
  proceed.onclick = async () => {
    proceed.disabled = cancel.disabled = true;
    try {
      await run(force.checked);
      dialog.close();
    } catch (error) {
      show(outcome, alarm(reasonOf(error)));
      proceed.disabled = cancel.disabled = false;
      // Escape may have closed it meanwhile.
      if (!dialog.open) present();
    }
  };
  function present() {
    document.getElementsByTagName("main")[0].append(dialog);
    dialog.showModal();
    cancel.focus();
  }
  present();
}
