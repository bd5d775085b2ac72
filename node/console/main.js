// Shows the page that the address names, or asks who the visitor is.

import { credentials } from "./api.js";
import { auditPage } from "./audit.js";
import { backupsPage } from "./backups.js";
import { clusterPage } from "./cluster.js";
import { alarm, box, card, html } from "./dom.js";
import { replicationPage } from "./replication.js";
import { subscriptionsPage } from "./subscriptions.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";
import { transactionsPage } from "./transactions.js";

/**
 * The pages that the header links to, by address.
 * @type {Record<string, {title: string, page: (left: AbortSignal, query: URLSearchParams) => Node}>}
 */
const SECTIONS = {
  "#/": { title: "Cluster", page: clusterPage },
  "#/topics": { title: "Topics", page: topicsPage },
  "#/subscriptions": { title: "Lag", page: subscriptionsPage },
  "#/transactions": {
    title: "Transactions",
    page: (left, query) => transactionsPage(left, query.get("id")),
  },
  "#/replication": { title: "Replication", page: replicationPage },
  "#/backups": { title: "Backups", page: backupsPage },
  "#/audit": { title: "Audit", page: auditPage },
};

const [main] = document.getElementsByTagName("main");
const [account] = document.getElementsByTagName("button");
/** Whether signing in would help. A node with an anonymous role serves some calls without it. */
let wasForbidden = false;
let visit = new AbortController();

/**
 * @param {string} title
 * @param {(left: AbortSignal) => Node} page
 */
function open(title, page) {
  visit.abort();
  visit = new AbortController();
  document.title = `${title} · Geminga`;
  account.hidden = !credentials.get() && (!wasForbidden || title === "Sign in");
  account.textContent = credentials.get() ? "Sign out" : "Sign in";
  main.replaceChildren(page(visit.signal));
}

function route() {
  const [path, query] = location.hash.split("?");
  const parameters = new URLSearchParams(query);
  const section = path.startsWith("#/topic") ? "#/topics" : path in SECTIONS ? path : "#/";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
  }
  const { title, page } = SECTIONS[section];
  const topic = section === "#/topics" && parameters.get("name");
  if (topic) open(topic, (left) => topicPage(left, topic));
  else open(title, (left) => page(left, parameters));
}

/**
 * @param {() => void} keep Stores what was entered.
 * @param {...Child} children
 */
function signInForm(keep, ...children) {
  const form = html("form", {}, ...children);
  form.onsubmit = (event) => {
    event.preventDefault();
    keep();
    route();
  };
  return form;
}

/** @param {string | false} refusal Why the last credentials were no good. */
function signInPage(refusal) {
  const token = html("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  token.autocomplete = "off";
  const user = html("input", { required: true, pattern: "[^:]+", autocomplete: "username" });
  const password = html("input", { type: "password", autocomplete: "current-password" });
  const byToken = signInForm(
    () => credentials.setToken(token.value.trim()),
    html("p", {}, "Give a token or a password. The console keeps it until this tab is closed."),
    refusal && alarm(refusal),
    html("label", {}, "Token", token),
    html("button", { className: "primary" }, "Sign in"),
  );
  const byPassword = signInForm(
    () => credentials.setPassword(user.value.trim(), password.value),
    html("label", {}, "User", user),
    html("label", {}, "Password", password),
    html("button", { className: "primary" }, "Sign in as this user"),
  );
  queueMicrotask(() => token.focus());
  return box("sign-in", card("Sign in", byToken, byPassword));
}

addEventListener("unauthenticated", (event) => {
  const refusal = credentials.get() && event instanceof CustomEvent && event.detail;
  credentials.forget();
  open("Sign in", () => signInPage(refusal));
});
addEventListener("forbidden", () => {
  wasForbidden = true;
  account.hidden = false;
});
account.onclick = () => {
  if (!credentials.get()) return open("Sign in", () => signInPage(false));
  credentials.forget();
  route();
};
addEventListener("hashchange", route);
route();
