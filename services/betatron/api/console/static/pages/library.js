/* Datasets, models, lattices and uploads, and where each came from. */

import { collectionOf, get, path } from "../api.js";
import { listing } from "../listing.js";
import { el } from "../report/report.js";
import {
  archiveButton,
  bytes,
  card,
  chips,
  deleteButton,
  empty,
  fileTable,
  heading,
  jobList,
  link,
  pageTabs,
  properties,
  resourceLink,
  searchBox,
  when,
  words,
} from "../widgets.js";

const COLLECTIONS = ["datasets", "models", "lattices", "uploads"];

export async function libraryPage(root, visit) {
  const [collection = "datasets"] = visit.parts;
  const hint = el(
    "p",
    collection === "uploads" ? "Files that you drop on a " : "They are made by a ",
    link("new", "new job"),
    collection === "uploads" ? " are kept here." : ".",
  );
  root.append(
    heading("Library", "What jobs can take as input."),
    el("div.toolbar", pageTabs("library", COLLECTIONS, collection)),
  );
  await listing(root, visit, {
    address: path`${collection}`,
    filters: [searchBox(visit.query.q, "a name, a file inside, #tag, fill=9000")],
    columns: [
      { title: "Name", sort: "title", cell: (item) => [resourceLink(item), " ", chips(item)] },
      { title: "Made by", sort: "kind", style: ".wide.muted", cell: (item) => words(item.kind ?? item.type) },
      { title: "Size", sort: "-size", style: ".number", cell: (item) => bytes(item.size) },
      { title: "Created", sort: "-created", style: ".muted", cell: (item) => when(item.created_at) },
    ],
    none: () => empty(`No ${collection} yet`, hint),
  });
}

export async function resourcePage(root, { parts: [collection, id] }) {
  const resource = await get(path`${collection}/${id}`);
  root.append(
    heading(
      resource.title,
      [
        el("span", words(resource.type)),
        bytes(resource.size),
        when(resource.created_at),
        el("span", "id ", el("code", resource.id)),
      ],
      resource.type !== "upload" && el("a.button", { href: path`#/jobs/${resource.id}` }, "Job and report"),
      archiveButton(resource),
      deleteButton(resource, path`${collection}/${resource.id}`, path`library/${collection}`),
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
  return el(
    "div.columns",
    card("Made from", (await ancestors(resource)) ?? el("p.muted", "Nothing else that is stored.")),
    card("Used by", users.items.length ? jobList(users) : el("p.muted", "No job so far.")),
  );
}
