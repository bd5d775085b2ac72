// A scalable topic's segments, drawn over the key range, with the oldest at the top.

import { box, svg } from "./dom.js";
import { count } from "./format.js";

const SLOTS = 65536;
// In pixels.
const AXIS_HEIGHT = 26;
const BLOCK_HEIGHT = 62;
const BLOCK_GAP = 18;
const LINE_HEIGHT = 16;
const BACKLOGS_SHOWN = 2;

/** @param {number} slot */
const percent = (slot) => `${(slot / SLOTS) * 100}%`;

/** @param {Segment} segment */
const middle = ({ hashRange }) => percent((hashRange.start + hashRange.end + 1) / 2);

/**
 * The subscriptions that have messages left in a part, the furthest behind first.
 * @param {Part} part
 */
export function undrained({ stats }) {
  const all = Object.entries(stats.subscriptions).map(([name, it]) => ({
    name,
    left: it.msgBacklog,
  }));
  return all.filter((it) => it.left > 0).sort((a, b) => b.left - a.left);
}

/** @param {Part[]} parts By id, so each comes after those that it follows. */
export function dag(parts) {
  /** @type {{segment: Segment, part: Part, top: number}[]} */
  const placed = [];
  for (const part of parts) {
    if (!part.segment) continue;
    const { start, end } = part.segment.hashRange;
    const above = placed.filter(
      ({ segment: { hashRange: it } }) => it.start <= end && start <= it.end,
    );
    const top = Math.max(AXIS_HEIGHT, ...above.map((it) => it.top + BLOCK_HEIGHT + BLOCK_GAP));
    placed.push({ segment: part.segment, part, top });
  }
  const edges = placed.flatMap(({ segment, top }) => {
    const parents = placed.filter((it) => segment.parentIds.includes(it.segment.segmentId));
    // Former partitions each span all keys and are stacked, so one line stands for all of them.
    return (parents[0]?.segment.legacyTopicName ? parents.slice(-1) : parents).map((parent) => {
      const x = middle(width(parent.segment) < width(segment) ? parent.segment : segment);
      return svg("line", { x1: x, x2: x, y1: parent.top + BLOCK_HEIGHT, y2: top });
    });
  });
  const ticks = [0, 1, 2, 3, 4].map((quarter) => {
    const anchor = ["start", "middle", "middle", "middle", "end"][quarter];
    const slot = Math.min((quarter * SLOTS) / 4, SLOTS - 1);
    return svg("text", { x: percent(slot), y: 12, "text-anchor": anchor }, `${slot}`);
  });
  const height = Math.max(...placed.map((it) => it.top)) + BLOCK_HEIGHT;
  const size = { width: "100%", height, role: "img", "aria-label": "Segments over the key range" };
  return box("dag", svg("svg", size, ...ticks, ...edges, ...placed.map(block)));
}

/** @param {Segment} segment */
function width({ hashRange }) {
  return hashRange.end - hashRange.start + 1;
}

/** @param {{segment: Segment, part: Part, top: number}} placed */
function block({ segment, part, top }) {
  const backlogs = undrained(part).map((it) => `${count(it.left)} left for ${it.name}`);
  const state = segment.state === "ACTIVE" ? "active" : backlogs.length ? "draining" : "sealed";
  const title = `${segment.segmentId} · ${state}${segment.legacyTopicName ? " · migrated" : ""}`;
  const lines = backlogs.length ? backlogs.slice(0, BACKLOGS_SHOWN) : ["no backlog"];
  if (backlogs.length > BACKLOGS_SHOWN)
    lines[1] += `, and ${backlogs.length - BACKLOGS_SHOWN} more`;
  const place = { x: percent(segment.hashRange.start), width: percent(width(segment)) };
  return svg(
    "svg",
    { ...place, y: top, height: BLOCK_HEIGHT, class: `segment ${state}` },
    svg("title", {}, [title, ...backlogs].join("\n")),
    svg("rect", { width: "100%", height: "100%", rx: 8 }),
    ...[title, ...lines].map((line, index) =>
      svg("text", { x: 12, y: 20 + index * LINE_HEIGHT }, line),
    ),
  );
}
