// Builds pages. A string only ever becomes a text node, so users' text is never read as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/**
 * @param {string} className
 * @param {...Child} children
 */
export function box(className, ...children) {
  return html("div", { className }, ...children);
}

/**
 * Leaves what is unchanged in place, so that a refresh keeps the focus and the selection there.
 * @param {Element} parent
 * @param {...Child} children
 */
export function show(parent, ...children) {
  const fresh = box("", ...children);
  const old = [...parent.childNodes];
  if (old.length !== fresh.childNodes.length) return parent.replaceChildren(...fresh.childNodes);
  for (const [index, child] of [...fresh.childNodes].entries()) {
    if (!child.isEqualNode(old[index])) old[index].replaceWith(child);
  }
}

/**
 * Changes a page's query, and keeps it in the address. An empty value removes its name.
 * @param {string} page
 * @param {URLSearchParams} query
 * @param {Record<string, string>} changes
 */
export function changeQuery(page, query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `${page}?${query}`);
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export function card(title, ...children) {
  return html(
    "section",
    { className: "card", ariaLabel: title },
    html("h2", {}, title),
    ...children,
  );
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function tile(label, value, note) {
  return box("tile", box("label", label), box("value", value), box("note", note));
}

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad" | "accent" | "plain"} tone
 */
export function badge(text, tone) {
  return html("span", { className: `badge ${tone}` }, text);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick) {
  return html("button", { type: "button", onclick }, label);
}

/** @param {string} text */
export function empty(text) {
  return html("p", { className: "empty" }, text);
}

/** @param {string} text */
export function alarm(text) {
  return html("p", { className: "alarm", role: "alert" }, text);
}

/** @param {string} text A name or payload, which must not reorder the text around it. */
export function verbatim(text) {
  return html("bdi", {}, text);
}

/**
 * @template Row
 * @typedef {{title: Child, cell: (row: Row) => Child, isNumber?: boolean, sort?: string}} Column
 */

export const MAX_ROWS = 200;

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} whenEmpty
 * @param {number} [most]
 */
export function table(columns, rows, whenEmpty, most = MAX_ROWS) {
  if (rows.length === 0) return empty(whenEmpty);
  const align = (/** @type {Column<Row>} */ it) => ({ className: it.isNumber ? "number" : "" });
  const head = columns.map((it) => html("th", { ...align(it), ariaSort: it.sort }, it.title));
  const line = (/** @type {Row} */ row) =>
    html("tr", {}, ...columns.map((it) => html("td", align(it), it.cell(row))));
  const body = html("tbody", {}, ...rows.slice(0, most).map(line));
  return box(
    "scroll",
    html("table", {}, html("thead", {}, html("tr", {}, ...head)), body),
    rows.length > most && empty(`${rows.length - most} more are not shown.`),
  );
}
