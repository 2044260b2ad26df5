/* The list of jobs. */

import { get, kinds, path, poll, queryString } from "../api.js";
import { exampleButton } from "../examples.js";
import { el, formatValue } from "../report/report.js";
import {
  action,
  badge,
  bar,
  card,
  chips,
  duration,
  empty,
  go,
  heading,
  jobTitle,
  link,
  problem,
  remember,
  select,
  when,
  words,
} from "../widgets.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];
const PAGE = 50;
// The number that stands for a whole result.
const HEADLINES = {
  median_tune: (value) => `tune ${value.toFixed(5)}`,
  beta_beating: (value) => `β-beating ${formatValue(100 * value, 2)}%`,
  samples: (value) => `${value.toLocaleString("en")} samples`,
};

export async function jobsPage(root, { query, signal }) {
  const known = await kinds();
  const chosen = new Set();
  const list = el("div");
  const compare = action("Compare", () =>
    go(`compare?${queryString({ a: [...chosen][0], b: [...chosen][1] })}`),
  );
  let [limit, drawn, latest] = [PAGE, "", 0];

  function choose(id, on) {
    chosen[on ? "add" : "delete"](id);
    compare.disabled = chosen.size !== 2;
    compare.title = compare.disabled ? "Tick two finished jobs" : "";
  }

  async function update() {
    const asked = ++latest;
    const page = await get("jobs", {
      ...parseSearch(query.q ?? ""),
      kind: query.kind,
      state: query.state,
      limit,
    });
    // Redrawing only on a change keeps the pointer's target and the selected text.
    const fingerprint = JSON.stringify([page, query, Math.floor(Date.now() / 60_000)]);
    if (asked !== latest || fingerprint === drawn) return;
    drawn = fingerprint;
    const more =
      page.next_cursor && limit < 1000 && action("Show more", () => ((limit += PAGE), update()), ".more");
    if (page.items.length)
      list.replaceChildren(card(null, jobTable(page.items, chosen, choose), more || null));
    else list.replaceChildren(Object.values(query).some(Boolean) ? empty("No job matches") : welcome(known));
  }

  function filter({ target }) {
    query[target.name] = target.value;
    remember(query);
    update().catch((error) => ((drawn = ""), list.replaceChildren(problem(error.message))));
  }

  const all = (label, values) => [["", label], ...values.map((value) => [value, words(value)])];
  const placeholder = "Search: a name, #tag, fill=9000, median_tune>0.28";
  root.append(
    heading("Jobs", null, compare),
    el(
      "div.filters",
      { oninput: filter },
      el("input.grow", { name: "q", type: "search", value: query.q, placeholder, "aria-label": "Search" }),
      select({ name: "kind", "aria-label": "Kind" }, all("Any kind", [...known.keys()]), query.kind),
      select({ name: "state", "aria-label": "State" }, all("Any state", STATES), query.state),
    ),
    list,
  );
  choose(null, false);
  await poll(signal, 1.5, update);
}

function parseSearch(text) {
  const filters = { tag: [], label: [], metric: [], search: [] };
  for (const word of text.replace(/\s*([<>]=?|=)\s*/g, "$1").split(/\s+/)) {
    if (/^#./.test(word)) filters.tag.push(word.slice(1));
    else if (/^[\w.]+[<>]=?-?\.?\d/.test(word)) filters.metric.push(word);
    else if (/^[\w.-]+=./.test(word)) filters.label.push(word);
    else filters.search.push(word);
  }
  return { ...filters, search: filters.search.join(" ").trim() };
}

function jobTable(jobs, chosen, choose) {
  const tick = (job) =>
    el("input", {
      type: "checkbox",
      "aria-label": `Compare ${jobTitle(job)}`,
      checked: chosen.has(job.id),
      disabled: job.state !== "succeeded",
      onchange: (event) => choose(job.id, event.target.checked),
    });
  const row = (job) =>
    el(
      "tr",
      el("td.tick", tick(job)),
      el("td", link(path`jobs/${job.id}`, jobTitle(job)), " ", chips(job)),
      el("td.wide.muted", words(job.kind)),
      el("td", badge(job.state)),
      el("td.wide", outcome(job)),
      el("td.muted", when(job.created_at)),
      el("td.wide.number.muted", duration(job)),
    );
  const head = [el("th"), el("th", "Job"), el("th.wide", "Kind"), el("th", "State"), el("th.wide", "Result")];
  head.push(el("th", "Submitted"), el("th.wide.number", "Took"));
  return el("div.scroll", el("table.jobs", el("thead", el("tr", head)), el("tbody", jobs.map(row))));
}

function outcome(job) {
  if (job.state === "running") return bar(job.progress);
  if (job.error) return el("span.clipped.muted", { title: job.error }, job.error);
  const name = Object.keys(HEADLINES).find((name) => typeof job.summary?.[name] === "number");
  return name ? HEADLINES[name](job.summary[name]) : "";
}

function welcome(known) {
  return empty(
    "No jobs yet",
    el("p", "Run an example on simulated data, or ", link("new", "start a job"), " with your own files."),
    el(
      "div.actions",
      exampleButton(known.get("tune"), "Track a tune ramp"),
      exampleButton(known.get("magnets"), "Find hidden magnet errors"),
    ),
  );
}
