// One topic's page.

import { call, get, Refusal, TopicRoutes } from "./api.js";
import { confirmAction } from "./confirm.js";
import { dag, undrained } from "./dag.js";
import { badge, box, button, card, html, MAX_ROWS, show, table, tile, verbatim } from "./dom.js";
import { bytes, count, dateAndTime, rate, since } from "./format.js";
import { historyCards } from "./history.js";
import { backlogAge, causeBadge, explainWorst, lagCard } from "./lag.js";
import { limitsCard } from "./limits.js";
import { peekCard } from "./peek.js";
import { poll } from "./poll.js";
import { loadedBadge } from "./topics.js";

const isNumber = true;

/**
 * @param {AbortSignal} left
 * @param {string} name
 */
export function topicPage(left, name) {
  const routes = new TopicRoutes(name);
  const badges = box("row");
  const buttons = box("row actions");
  const content = box("stack");
  const peek = peekCard(routes);
  const schemas = schemaCard(left, routes);
  const { status, refresh } = poll(left, 2000, fetch, draw);
  const actions = actionsOn(routes, refresh);

  async function fetch() {
    const topic = await fetchTopic(routes);
    return { ...topic, explained: await explainWorst(routes.regular, topic.stats) };
  }

  /** @param {Topic & {explained: Explained[]}} topic */
  function draw(topic) {
    const { kind, stats, parts, explained } = topic;
    show(badges, badge(kind, "accent"), loadedBadge(parts.some((it) => it.stats.ownerBroker)));
    const canMigrate = kind !== "scalable" && routes.isPersistent;
    show(
      buttons,
      button("Unload", actions.unload),
      canMigrate && button("Migrate", actions.migrate),
    );
    show(
      content,
      summary(stats),
      kind === "scalable" && card("Key range", dag(parts)),
      kind === "scalable" && card("Segments", segments(parts, actions)),
      kind === "partitioned" && card("Partitions", partitions(parts)),
      card("Subscriptions", subscriptions(stats)),
      lagCard(explained, kind !== "plain"),
      box("pair", card("Producers", producers(stats)), card("Consumers", consumers(stats))),
    );
    peek.update(topic);
    peek.element.hidden = !routes.isPersistent;
    schemas.hidden = false;
  }

  peek.element.hidden = true;
  schemas.hidden = true;
  const trail = html(
    "a",
    { href: `#/topics?namespace=${encodeURIComponent(routes.namespace)}` },
    routes.namespace,
  );
  const title = box("row", html("h1", {}, verbatim(routes.local)), badges, buttons);
  const history = historyCards(left, `${routes.regular}/history`);
  const cards = [content, limitsCard(left, routes), history, schemas, peek.element];
  return box("stack", box("", trail, title), status, ...cards);
}

/**
 * A topic may be migrated at any time, so its kind is found out anew.
 * @param {TopicRoutes} routes
 * @returns {Promise<Topic>}
 */
async function fetchTopic({ regular, scalable, isPersistent }) {
  const layout = isPersistent && (await get(scalable).catch(unlessMissing));
  if (layout) {
    const stats = await get(`${scalable}/stats`);
    const parts = Object.values(/** @type {Record<number, Segment>} */ (layout.segments))
      .map((segment) => ({
        id: segment.segmentId,
        segment,
        stats: stats.segments[segment.segmentId],
      }))
      .filter((part) => part.stats);
    return { kind: "scalable", stats, parts };
  }
  if ((await get(`${regular}/partitions`)).partitions === 0) {
    const stats = await get(`${regular}/stats`);
    return { kind: "plain", stats, parts: [{ stats }] };
  }
  const stats = await get(`${regular}/partitioned-stats`);
  const parts = Object.entries(/** @type {Record<string, TopicStats>} */ (stats.partitions))
    .map(([name, stats]) => ({ id: Number(name.split("-").at(-1)), stats }))
    .sort((a, b) => a.id - b.id);
  return { kind: "partitioned", stats, parts };
}

/** @param {unknown} error */
function unlessMissing(error) {
  if (!(error instanceof Refusal && error.status === 404)) throw error;
}

/**
 * @param {TopicRoutes} routes
 * @param {() => Promise<void>} refresh
 */
function actionsOn({ regular, scalable, local }, refresh) {
  return {
    unload: () =>
      confirmAction({
        verb: "Unload",
        object: [verbatim(local)],
        effect: "Its owners close it and keep its data. Clients reconnect, which loads it again.",
        run: () => call("PUT", `${regular}/unload`).then(refresh),
      }),
    migrate: () =>
      confirmAction({
        verb: "Migrate",
        object: [verbatim(local), " to a scalable topic"],
        effect:
          "This cannot be undone. Its messages and subscriptions are kept, and each key stays in order. From then on, clients from before Pulsar 5 need the classic-clients policy.",
        forcing: "Disconnect the clients of Pulsar's protocol, rather than fail",
        run: (force) => call("POST", `${scalable}/migrate?force=${force}`).then(refresh),
      }),
    split: (/** @type {number} */ id) =>
      confirmAction({
        verb: "Split",
        object: [`segment ${id}`],
        effect: "It is sealed, and each half of its keys goes to a new segment.",
        run: () => call("POST", `${scalable}/split/${id}`).then(refresh),
      }),
    merge: (/** @type {number} */ first, /** @type {number} */ second) =>
      confirmAction({
        verb: "Merge",
        object: [`segments ${first} and ${second}`],
        effect: "Both are sealed, and their keys go to one new segment.",
        run: () => call("POST", `${scalable}/merge/${first}/${second}`).then(refresh),
      }),
  };
}

/**
 * All versions together may take megabytes, so they are fetched only when the latest has changed.
 * @param {AbortSignal} left
 * @param {TopicRoutes} routes
 */
function schemaCard(left, { schemas }) {
  const list = box("");
  /** @type {string | undefined} */
  let shown;
  const stamp = (/** @type {SchemaVersion | undefined} */ it) => `${it?.version} ${it?.timestamp}`;

  /**
   * @param {AbortSignal} unwanted
   * @returns {Promise<SchemaVersion[] | undefined>}
   */
  async function fetchIfChanged(unwanted) {
    const latest = await get(`${schemas}/schema`, unwanted).catch(unlessMissing);
    if (stamp(latest) === shown) return undefined;
    if (!latest) return [];
    return (await get(`${schemas}/schemas`, unwanted)).getSchemaResponses;
  }

  const { status } = poll(left, 2000, fetchIfChanged, (versions) => {
    if (!versions) return;
    shown = stamp(versions.at(-1));
    show(list, table(SCHEMA_COLUMNS, versions.toReversed(), "It has no schema."));
  });
  return card("Schemas", status, list);
}

/** @type {import("./dom.js").Column<SchemaVersion>[]} */
const SCHEMA_COLUMNS = [
  { title: "Version", cell: (it) => `${it.version}` },
  { title: "Type", cell: (it) => it.type },
  { title: "Added", cell: (it) => dateAndTime(it.timestamp) },
  { title: "Definition", cell: (it) => (it.data ? html("pre", {}, it.data) : "–") },
];

/** @param {TopicStats} stats */
function describeSize({ offloadedStorageSize }) {
  return offloadedStorageSize > 0
    ? `of one copy, with ${bytes(offloadedStorageSize)} offloaded`
    : "of one copy";
}

/** @param {TopicStats} stats */
function summary(stats) {
  const backlog = Object.values(stats.subscriptions).reduce((sum, it) => sum + it.msgBacklog, 0);
  const created = html("span", {}, "created ", since(stats.topicCreationTimeStamp));
  return box(
    "tiles",
    tile("Messages in", rate(stats.msgRateIn), `out ${rate(stats.msgRateOut)}`),
    tile("Backlog", count(backlog), "messages, over all subscriptions"),
    tile("Size", bytes(stats.storageSize), describeSize(stats)),
    tile("Last publish", since(stats.lastPublishTimeStamp), created),
  );
}

/** @type {import("./dom.js").Column<Part>[]} */
const PART_COLUMNS = [
  {
    title: "Owner",
    cell: ({ stats }) => (stats.ownerBroker ? html("code", {}, stats.ownerBroker) : "closed"),
  },
  {
    title: "Yet to drain",
    cell: (part) =>
      box("", ...undrained(part).map((it) => box("", verbatim(it.name), `: ${count(it.left)}`))),
  },
  { title: "In", cell: ({ stats }) => rate(stats.msgRateIn), isNumber },
  { title: "Size", cell: ({ stats }) => bytes(stats.storageSize), isNumber },
];

/** @param {Part[]} parts */
function partitions(parts) {
  return table([{ title: "Partition", cell: (it) => `${it.id}` }, ...PART_COLUMNS], parts, "");
}

/**
 * @param {Part[]} parts
 * @param {ReturnType<typeof actionsOn>} actions
 */
function segments(parts, { split, merge }) {
  const active = parts.flatMap(({ segment }) => (segment?.state === "ACTIVE" ? [segment] : []));
  const rank = (/** @type {Part} */ it) => (it.segment?.state === "ACTIVE" ? 0 : 1);
  const controls = (/** @type {Part} */ { segment }) => {
    if (segment?.state !== "ACTIVE") return "sealed";
    const id = segment.segmentId;
    const next = active.find((it) => it.hashRange.start === segment.hashRange.end + 1)?.segmentId;
    return box(
      "row actions",
      next !== undefined && button(`Merge with ${next}`, () => merge(id, next)),
      button("Split", () => split(id)),
    );
  };
  return table(
    [
      { title: "Segment", cell: (it) => `${it.id}` },
      { title: "Slots", cell: ({ segment: it }) => `${it?.hashRange.start}–${it?.hashRange.end}` },
      {
        title: "Buckets",
        cell: ({ segment: it }) => count((it?.entryBucketSplits.length ?? 0) + 1),
        isNumber,
      },
      ...PART_COLUMNS,
      { title: "", cell: controls, isNumber },
    ],
    parts.toReversed().sort((a, b) => rank(a) - rank(b)),
    "",
    active.length + MAX_ROWS,
  );
}

/** @param {TopicStats} stats */
function subscriptions(stats) {
  return table(
    [
      { title: "Name", cell: ([name]) => verbatim(name) },
      { title: "Type", cell: ([, it]) => it.type || "–" },
      { title: "Consumers", cell: ([, it]) => count(distinct(it.consumers).length), isNumber },
      { title: "Backlog", cell: ([, it]) => count(it.msgBacklog), isNumber },
      { title: "Unacked", cell: ([, it]) => count(it.unackedMessages), isNumber },
      { title: "Out", cell: ([, it]) => rate(it.msgRateOut), isNumber },
      { title: "Age", cell: ([, it]) => backlogAge(it), isNumber },
      { title: "Held up by", cell: ([, it]) => causeBadge(it.lagCause) },
    ],
    Object.entries(stats.subscriptions),
    "It has no subscriptions.",
  );
}

/**
 * A client is listed once for each partition or segment, and with a connection to each node.
 * @template {AttachedClient & {producerName?: string, consumerName?: string}} Client
 * @param {Client[]} clients
 */
function distinct(clients) {
  const key = (/** @type {Client} */ it) => it.producerName || it.consumerName || it.address;
  return [...new Map(clients.map((it) => [key(it), it])).values()];
}

/** @type {import("./dom.js").Column<AttachedClient>[]} */
const CLIENT_COLUMNS = [
  { title: "Address", cell: (it) => html("code", { title: it.clientVersion }, it.address) },
  { title: "Attached", cell: (it) => since(Date.parse(it.connectedSince)), isNumber },
];

/** @param {TopicStats} stats */
function producers(stats) {
  return table(
    [
      { title: "Name", cell: (it) => verbatim(it.producerName) },
      { title: "Access", cell: (it) => it.accessMode },
      ...CLIENT_COLUMNS,
    ],
    distinct(stats.publishers),
    "No producer is attached.",
  );
}

/** @param {TopicStats} stats */
function consumers(stats) {
  return table(
    [
      { title: "Name", cell: (it) => verbatim(it.consumerName || "–") },
      { title: "Subscription", cell: (it) => verbatim(it.subscription) },
      ...CLIENT_COLUMNS,
    ],
    Object.entries(stats.subscriptions).flatMap(([subscription, { consumers }]) =>
      distinct(consumers).map((it) => ({ ...it, subscription })),
    ),
    "No consumer is attached.",
  );
}
