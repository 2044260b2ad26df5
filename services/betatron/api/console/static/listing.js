/* A list that the server searches and sorts, and that keeps itself up to date. */

import { ApiError, get, poll } from "./api.js";
import { el } from "./report/report.js";
import { action, card, empty, problem, remember } from "./widgets.js";

const [PAGE, MOST] = [50, 1000];

/**
 * Each of the `filters` is a control, named for its part of the query. A column has a `title`, a `style`,
 * `cell(item)`, and the `sort` that a first click on it asks for. `none()` stands in for an empty list.
 * `received(items, asked)` may add to the items, and is told when they were asked for.
 */
export async function listing(root, { query, signal, kept }, { address, filters, columns, none, received }) {
  const list = el("div");
  const filtered = () => Object.fromEntries(filters.map(({ name }) => [name, query[name]]));
  let [drawn, latest] = ["", 0];
  kept.limit ??= PAGE;

  async function update() {
    const [number, asked] = [++latest, Date.now()];
    const page = await get(address, { ...filtered(), sort: query.sort, limit: kept.limit }).catch((error) =>
      error instanceof ApiError && error.status !== 404 ? { refused: error.message } : Promise.reject(error),
    );
    if (number !== latest) return;
    received?.(page.items ?? [], asked);
    // Redrawing only on a change keeps the pointer's target and the selected text.
    const fingerprint = JSON.stringify([page, query, Math.floor(Date.now() / 60_000)]);
    if (fingerprint === drawn) return;
    drawn = fingerprint;
    const focused = [...list.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
    list.replaceChildren(content(page));
    list.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  }

  function content({ refused, items, next_cursor }) {
    if (refused) return problem(refused);
    if (!items.length) return Object.values(filtered()).some(Boolean) ? empty("Nothing matches") : none();
    const row = (item) =>
      el(
        "tr",
        columns.map(({ cell, style = "" }) => el(`td${style}`, [cell(item)])),
      );
    const table = el("table.listing", el("thead", el("tr", columns.map(head))), el("tbody", items.map(row)));
    const more =
      kept.limit < MOST
        ? action("Show more", () => ((kept.limit += PAGE), update()), ".more")
        : el("p.caption", `These are the first ${MOST}. Search or sort to reach the others.`);
    return card(null, el("div.scroll", table), next_cursor && more);
  }

  function head({ title, sort, style = "" }) {
    if (!sort) return el(`th${style}`, title);
    const current = query.sort || "-created";
    const descending = current.startsWith("-");
    const isCurrent = current.replace("-", "") === sort.replace("-", "");
    const next = isCurrent ? (descending ? current.slice(1) : `-${current}`) : sort;
    return el(
      `th${style}`,
      { "aria-sort": isCurrent && (descending ? "descending" : "ascending") },
      el("button", { type: "button", onclick: () => change("sort", next) }, title),
    );
  }

  function change(name, value) {
    query[name] = value;
    remember(query);
    update().catch((error) => list.replaceChildren(problem(error.message)));
  }

  root.append(
    el("div.filters", { oninput: ({ target }) => change(target.name, target.value) }, filters),
    list,
  );
  await poll(signal, 1.5, update);
}

const FOCUSABLE = "a, button, input";
