/* Small parts that several pages use. */

import { collectionOf, download, fileAddress, get, path, queryString, request } from "./api.js";
import { el, formatValue, table } from "./report/report.js";
import { localTime, timeSpan } from "./typed.js";

export const link = (address, ...content) => el("a", { href: `#/${address}` }, ...content);
export const go = (address) => (location.hash = `#/${address}`);

/** Puts a page's filters into its address, so that it can be bookmarked, without redrawing it. */
export function remember(query) {
  const text = queryString(query);
  history.replaceState(history.state, "", location.hash.split("?")[0] + (text && `?${text}`));
}

export function heading(title, subtitle, ...actions) {
  document.title = `${title} · betatron`;
  return el(
    "header.heading",
    el("div", el("h1", title), subtitle && el("p.subtitle", subtitle)),
    el("div.actions", actions),
  );
}

export const card = (title, ...content) =>
  el("section.card", title && el("header", el("h2", title)), ...content);
export const empty = (title, ...content) => el("div.empty", el("h2", title), ...content);
export const badge = (state) => el("span.badge", { "data-state": state }, state);
export const bar = (fraction) => el("progress", { max: 1, value: fraction });
export const problem = (message) => el("p.banner.bad", { role: "alert" }, sentence(message));
export const sentence = (text) =>
  text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
export const words = (name) => sentence(`${name.replace(/[_.-]/g, " ")} `).trim();
export const jobLink = (job) => link(path`jobs/${job.id}`, job.title);

export const resourceLink = ({ type, id, title }) =>
  link(type === "result" ? path`jobs/${id}` : path`library/${collectionOf(type)}/${id}`, title);

export function pageTabs(section, names, chosen) {
  const tab = (name) =>
    el("a", { href: `#/${section}/${name}`, "aria-selected": String(name === chosen) }, words(name));
  return el("div.tabs", names.map(tab));
}

/** A button that is disabled while its `work` runs, and shows what went wrong. */
export function action(label, work, style = "") {
  const button = el(`button${style}`, { type: "button" }, label);
  button.onclick = async () => {
    button.disabled = true;
    try {
      await work(button);
    } catch (error) {
      toast(error.message);
    }
    button.disabled = false;
  };
  return button;
}

export function toast(message, ...more) {
  const note = document.body.appendChild(
    el("div.toast", { role: "alert", onclick: () => note.remove() }, sentence(message), more),
  );
  setTimeout(() => note.remove(), 10_000);
}

export function select(attributes, options, chosen) {
  const option = ([value, label]) => el("option", { value, selected: value === chosen }, label);
  return el("select", attributes, options.map(option));
}

export function chips({ tags = [], labels = {} }) {
  const texts = [...Object.entries(labels).map(([name, value]) => `${name}=${value}`), ...tags];
  return texts.map((text) => el("span.chip", text));
}

export const searchBox = (value, example) =>
  el("input.grow", {
    name: "q",
    type: "search",
    value,
    placeholder: `Search: ${example}`,
    autocomplete: "off",
    "aria-label": "Search",
  });

/** Deletes what is at `address`, and goes to `next`. If jobs need it, names them instead of asking. */
export function deleteButton({ id, title }, address, next) {
  async function remove(button) {
    const users = await get("jobs", { input: id, limit: 10 });
    if (!button.isConnected) return;
    if (users.items.length) return refuse(users);
    if (!confirm(`Delete “${title}”, with its files and history? This can't be undone.`)) return;
    await request("DELETE", address);
    if (button.isConnected) go(next);
  }
  function refuse(users) {
    const dialog = el(
      "dialog.card",
      { onclose: () => dialog.remove() },
      el("h2", `“${title}” can't be deleted`),
      el("p", "These jobs need it as an input. Delete them first."),
      jobList(users),
      el("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    );
    document.querySelector(".page").appendChild(dialog).showModal();
  }
  return action("Delete", remove, ".writes.danger");
}

export function jobList({ items, next_cursor }) {
  const entry = (job) => el("li", jobLink(job), " ", badge(job.state), " ", when(job.created_at));
  return el("ul.tree", items.map(entry), next_cursor && el("li.muted", "and more"));
}

export function when(time) {
  if (!time) return "–";
  const date = new Date(time);
  const minutes = (Date.now() - date) / 60_000;
  const full = localTime(date);
  const text = minutes < 1 ? "just now" : minutes < 60 ? `${Math.floor(minutes)} min ago` : full.slice(0, 16);
  return el("time", { datetime: date.toISOString(), title: full }, text);
}

export function duration({ started_at, finished_at }) {
  if (!started_at) return "–";
  const seconds = ((finished_at ? new Date(finished_at) : Date.now()) - new Date(started_at)) / 1000;
  return timeSpan(Math.max(0, seconds));
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(size || 1) / 3));
  const unit = ["B", "kB", "MB", "GB", "TB"][power];
  return el("data", { value: size }, `${+(size / 1000 ** power).toPrecision(3)} ${unit}`);
}

const isRecord = (value) => value?.constructor === Object;

/** Names and values in two columns. Nested values, as in a summary, become nested lists and tables. */
export function properties(values) {
  const shown = Object.entries(values).filter(([, value]) => value != null && JSON.stringify(value) !== "[]");
  return el(
    "dl.properties",
    shown.map(([name, value]) => [el("dt", name), el("dd", describe(value))]),
  );
}

export function describe(value) {
  if (value instanceof Node) return value;
  if (isRecord(value)) return properties(value);
  if (!Array.isArray(value))
    return typeof value === "number" ? String(+value.toPrecision(7)) : formatValue(value);
  if (value.length === 1 && isRecord(value[0])) return properties(value[0]);
  if (value.length && value.every(isRecord)) {
    const columns = Object.keys(value[0]);
    const cell = (item) => (typeof item === "object" && item ? describe(item) : item);
    return table(
      columns,
      value.slice(0, 200).map((row) => columns.map((name) => cell(row[name]))),
    );
  }
  const items = value.slice(0, 30).flatMap((item, index) => [index ? ", " : "", describe(item)]);
  return el("span", items, value.length > 30 && ` and ${value.length - 30} more`);
}

export function fileButton(resource, file, label, style) {
  const save = () => download(fileAddress(resource.type, resource.id, file), file.split("/").at(-1));
  return action(label, save, style);
}

export function archiveButton({ type, id, title }) {
  return action("Download all", () => download(path`${collectionOf(type)}/${id}/archive`, `${title}.zip`));
}

export function fileTable(resource) {
  const rows = resource.files.map((file) => [
    fileButton(resource, file.path, file.path, ".link"),
    bytes(file.size),
    el("code", { title: file.sha256 }, file.sha256.slice(0, 12)),
  ]);
  return table(["File", "Size", "SHA-256"], rows);
}
