/* Datasets, models, lattices and uploads, and where each came from. */

import { collectionOf, get, path, request } from "../api.js";
import { el, table } from "../report/report.js";
import {
  action,
  archiveButton,
  badge,
  bytes,
  card,
  empty,
  fileTable,
  go,
  heading,
  jobTitle,
  link,
  properties,
  resourceLink,
  when,
  words,
} from "../widgets.js";

const COLLECTIONS = ["datasets", "models", "lattices", "uploads"];

export function pageTabs(section, names, chosen) {
  return el(
    "div.tabs",
    names.map((name) =>
      el("a", { href: `#/${section}/${name}`, "aria-selected": String(name === chosen) }, words(name)),
    ),
  );
}

export async function libraryPage(root, { parts: [collection = "datasets"] }) {
  const list = el("div");
  const rows = [];
  async function load(cursor) {
    const page = await get(path`${collection}`, { cursor });
    rows.push(
      ...page.items.map((item) => [
        resourceLink(item),
        words(item.summary?.format ?? item.type),
        bytes(item.size),
        when(item.created_at),
      ]),
    );
    const more = page.next_cursor && action("Show more", () => load(page.next_cursor), ".more");
    const hint = el(
      "p",
      collection === "uploads" ? "Files that you drop on a " : "They are made by a ",
      link("new", "new job"),
      collection === "uploads" ? " are kept here." : ".",
    );
    list.replaceChildren(
      rows.length
        ? card(null, table(["Name", "What", "Size", "Created"], rows), more)
        : empty(`No ${collection} yet`, hint),
    );
  }
  root.append(
    heading("Library", "What jobs can take as input."),
    el("div.toolbar", pageTabs("library", COLLECTIONS, collection)),
    list,
  );
  await load();
}

export async function resourcePage(root, { parts: [collection, id] }) {
  const resource = await get(path`${collection}/${id}`);
  const name = resource.name ?? resource.id;
  async function remove() {
    if (!confirm(`Delete “${name}”? This can't be undone.`)) return;
    await request("DELETE", path`${collection}/${resource.id}`);
    go(path`library/${collection}`);
  }
  root.append(
    heading(
      name,
      [
        el("span", words(resource.type)),
        el("span", bytes(resource.size)),
        when(resource.created_at),
        el("code", resource.id),
      ],
      resource.type !== "upload" && el("a.button", { href: path`#/jobs/${resource.id}` }, "Job and report"),
      archiveButton(resource),
      action("Delete", remove, ".writes.danger"),
    ),
    await lineage(resource),
    ...(resource.summary ? [card("Summary", properties(resource.summary))] : []),
    card("Files", fileTable(resource)),
  );
}

/** Everything that a resource was made from, back to the uploads, and the jobs that used it. */
export async function lineage(resource) {
  const node = (item) => [el("span.chip", item.type), resourceLink(item)];
  async function ancestors(child) {
    const parents = await Promise.all(
      child.parents.map(({ type, id }) => get(path`${collectionOf(type)}/${id}`)),
    );
    const items = await Promise.all(
      parents.map(async (parent) => el("li", node(parent), await ancestors(parent))),
    );
    return items.length ? el("ul.tree", items) : null;
  }
  const users = await get("jobs", { input: resource.id, limit: 20 });
  const used = users.items.map((job) =>
    el("li", link(path`jobs/${job.id}`, jobTitle(job)), " ", badge(job.state)),
  );
  if (users.next_cursor) used.push(el("li.muted", "and more"));
  return el(
    "div.columns",
    card("Made from", (await ancestors(resource)) ?? el("p.muted", "Nothing else that is stored.")),
    card("Used by", used.length ? el("ul.tree", used) : el("p.muted", "No job so far.")),
  );
}
