// Calls the admin API of the node that served the page.

const CREDENTIALS_KEY = "geminga-authorization";
const TIMEOUT_MS = 70_000;

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** They last as long as the tab. They are not a cookie, so no other site's request carries them. */
export const credentials = {
  /** As an `Authorization` header. */
  get: () => sessionStorage.getItem(CREDENTIALS_KEY),
  /** @param {string} token */
  setToken(token) {
    sessionStorage.setItem(CREDENTIALS_KEY, `Bearer ${token}`);
  },
  /**
   * @param {string} user
   * @param {string} password
   */
  setPassword(user, password) {
    const bytes = new TextEncoder().encode(`${user}:${password}`);
    sessionStorage.setItem(CREDENTIALS_KEY, `Basic ${btoa(String.fromCharCode(...bytes))}`);
  },
  forget: () => sessionStorage.removeItem(CREDENTIALS_KEY),
};

/**
 * @param {string} method
 * @param {string} path
 * @param {AbortSignal} [unwanted]
 */
export async function call(method, path, unwanted) {
  const authorization = credentials.get();
  const headers = new Headers(authorization ? { authorization } : {});
  headers.set("x-requested-with", "console");
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  const signal = unwanted ? AbortSignal.any([timeout, unwanted]) : timeout;
  const response = await fetch(`admin/v2/${path}`, { method, headers, signal }).catch(() => {
    throw new Refusal(0, "The node does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 403) dispatchEvent(new Event("forbidden"));
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.reason ?? `The node answered ${response.status}.`);
}

/**
 * @param {string} path
 * @param {AbortSignal} [unwanted]
 */
export async function get(path, unwanted) {
  return (await call("GET", path, unwanted)).json();
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : `${error}`;
}

/**
 * The node decodes a subscription's name twice, as Pulsar does.
 * @param {string} topicRoute
 * @param {string} name
 */
export function subscriptionRoute(topicRoute, name) {
  return `${topicRoute}/subscription/${encodeURIComponent(encodeURIComponent(name))}`;
}

/** The routes of one topic. */
export class TopicRoutes {
  /** @param {string} fullName */
  constructor(fullName) {
    const [, scheme = "", namespace = "", local = fullName] =
      fullName.match(/^([a-z-]+):\/\/([^/]+\/[^/]+)\/([^/]+)$/) ?? [];
    const path = [...namespace.split("/"), local].map(encodeURIComponent).join("/");
    this.fullName = fullName;
    this.local = local;
    this.namespace = namespace;
    this.isPersistent = scheme !== "non-persistent";
    this.regular = `${this.isPersistent ? "persistent" : "non-persistent"}/${path}`;
    this.scalable = `scalable/${path}`;
    this.schemas = `schemas/${path}`;
  }

  /** @param {Part} part */
  of(part) {
    return part.id === undefined ? this.regular : `${this.regular}-partition-${part.id}`;
  }
}
