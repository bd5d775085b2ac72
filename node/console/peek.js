// A look at a topic's messages, which delivers and acks none of them.

import { call, Refusal, reasonOf, subscriptionRoute } from "./api.js";
import { alarm, box, button, card, empty, html, show, table, verbatim } from "./dom.js";
import { bytes, since } from "./format.js";

const MESSAGES = 10;
const BYTES_SHOWN = 1024;

/** @param {import("./api.js").TopicRoutes} routes */
export function peekCard(routes) {
  const source = html("select");
  const place = html("select");
  const placeLabel = html("label", {}, "In", place);
  const results = box("", empty("Peeking loads the topic, and delivers nothing."));
  /** @type {Part[]} */
  let parts = [];

  async function peek() {
    const part = parts.find((it) => `${it.id}` === place.value) ?? parts[0];
    const base = routes.of(part);
    const path = source.value
      ? `${subscriptionRoute(base, source.value)}/position/`
      : `${base}/examinemessage?initialPosition=latest&messagePosition=`;
    /** @type {Map<string, Awaited<ReturnType<typeof read>>>} */
    const found = new Map();
    let whenEmpty = "";
    let failure = "";
    start.disabled = true;
    try {
      // Positions count from an end that may move meanwhile, so a message can come twice.
      for (let position = 1; position <= MESSAGES; position++) {
        const message = await read(path + position, part.id ?? 0);
        found.set(message.id, message);
      }
    } catch (error) {
      if (error instanceof Refusal && error.status === 404) whenEmpty = error.message;
      else failure = reasonOf(error);
    }
    start.disabled = false;
    const messages = [...found.values()];
    messages.sort((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
    if (!source.value) messages.reverse();
    show(
      results,
      failure && alarm(failure),
      (found.size > 0 || !failure) && list(messages, whenEmpty),
    );
  }

  /** @param {Topic} topic */
  function update(topic) {
    parts = topic.parts;
    const noun = topic.kind === "scalable" ? "segment" : "partition";
    const backlogs = Object.keys(topic.stats.subscriptions).map((it) => [it, `backlog of ${it}`]);
    offer(source, [["", "latest messages"], ...backlogs]);
    offer(
      place,
      // The newest segment is an active one.
      (noun === "segment" ? parts.toReversed() : parts).map(({ id }) => [`${id}`, `${noun} ${id}`]),
    );
    placeLabel.hidden = topic.kind === "plain";
  }

  const start = button("Peek", peek);
  const controls = box("row filters", html("label", {}, "Show", source), placeLabel, start);
  return { element: card("Messages", controls, results), update };
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[][]} choices Each one's value and text.
 */
function offer(select, choices) {
  const chosen = select.value;
  show(select, ...choices.map(([value, text]) => html("option", { value }, text)));
  if (choices.some(([value]) => value === chosen)) select.value = chosen;
}

/**
 * @param {string} path
 * @param {number} partition It begins the id, so that the command line takes that as it is.
 */
async function read(path, partition) {
  const { headers, body } = await call("GET", path);
  const reader = body?.getReader();
  /** @type {number[]} */
  let head = [];
  while (reader && head.length < BYTES_SHOWN) {
    const { value } = await reader.read();
    if (!value) break;
    head = [...head, ...value.subarray(0, BYTES_SHOWN - head.length)];
  }
  await reader?.cancel();
  const key = headers.get("x-pulsar-partition-key") ?? "";
  const keyText = headers.has("x-pulsar-partition-key-b64-encoded") ? atob(key) : key;
  const size = Number(headers.get("content-length"));
  return {
    id: [partition, headers.get("x-pulsar-message-id"), headers.get("x-pulsar-batch-index")].join(
      ":",
    ),
    time: Date.parse(headers.get("x-pulsar-publish-time") ?? "") || null,
    key: legible(
      Array.from(keyText, (it) => it.charCodeAt(0)),
      false,
    ),
    properties: Object.entries(JSON.parse(headers.get("x-pulsar-property") ?? "{}")),
    payload: legible(head, size > head.length),
    size,
  };
}

/**
 * As text if it is UTF-8, and otherwise in hexadecimal.
 * @param {number[]} data
 * @param {boolean} isCut
 */
function legible(data, isCut) {
  const end = isCut ? "…" : "";
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true });
    return decoder.decode(Uint8Array.from(data), { stream: isCut }) + end;
  } catch {
    return `hex: ${data.map((byte) => byte.toString(16).padStart(2, "0")).join(" ")}${end}`;
  }
}

/**
 * @param {Awaited<ReturnType<typeof read>>[]} messages
 * @param {string} whenEmpty
 */
function list(messages, whenEmpty) {
  return table(
    [
      { title: "Id", cell: (it) => html("code", {}, it.id) },
      { title: "Published", cell: (it) => since(it.time) },
      { title: "Key", cell: (it) => verbatim(it.key) },
      {
        title: "Payload",
        cell: ({ payload, properties }) =>
          box(
            "",
            html("pre", {}, payload),
            ...properties.map(([name, value]) => box("note", verbatim(`${name} = ${value}`))),
          ),
      },
      { title: "Size", cell: (it) => bytes(it.size), isNumber: true },
    ],
    messages,
    whenEmpty,
  );
}
