/* The list of jobs. */

import { kinds, queryString } from "../api.js";
import { exampleButton } from "../examples.js";
import { listing } from "../listing.js";
import { el, formatValue } from "../report/report.js";
import {
  action,
  badge,
  bar,
  chips,
  duration,
  empty,
  go,
  heading,
  jobLink,
  link,
  searchBox,
  select,
  when,
  words,
} from "../widgets.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];
// The number that stands for a whole result.
const HEADLINES = {
  median_tune: (value) => `tune ${value.toFixed(5)}`,
  beta_beating: (value) => `β-beating ${formatValue(100 * value, 2)}%`,
  kicks: (value) => `${value} kick${value === 1 ? "" : "s"}`,
  samples: (value) => `${value.toLocaleString("en")} samples`,
};

export async function jobsPage(root, visit) {
  const { query, kept } = visit;
  const known = await kinds();
  const chosen = (kept.chosen ??= new Set());
  const compare = action("Compare", () =>
    go(`compare?${queryString({ a: [...chosen][0], b: [...chosen][1] })}`),
  );

  function choose(id, on) {
    chosen[on ? "add" : "delete"](id);
    compare.disabled = chosen.size !== 2;
    compare.title = compare.disabled ? "Tick two finished jobs" : "";
  }
  const tick = (job) =>
    el("input", {
      type: "checkbox",
      "aria-label": `Compare ${job.title}`,
      checked: chosen.has(job.id),
      disabled: job.state !== "succeeded",
      onchange: (event) => choose(job.id, event.target.checked),
    });

  const all = (label, values) => [["", label], ...values.map((value) => [value, words(value)])];
  choose(null, false);
  root.append(heading("Jobs", null, compare));
  await listing(root, visit, {
    address: "jobs",
    filters: [
      searchBox(query.q, "a name, #tag, fill=9000, tune>0.28"),
      select({ name: "kind", "aria-label": "Kind" }, all("Any kind", [...known.keys()]), query.kind),
      select({ name: "state", "aria-label": "State" }, all("Any state", STATES), query.state),
    ],
    columns: [
      { style: ".tick", cell: tick },
      { title: "Job", sort: "title", cell: (job) => [jobLink(job), " ", chips(job)] },
      { title: "Kind", sort: "kind", style: ".wide.muted", cell: (job) => words(job.kind) },
      { title: "State", sort: "state", cell: (job) => badge(job.state) },
      { title: "Result", style: ".wide", cell: outcome },
      { title: "Submitted", sort: "-created", style: ".muted", cell: (job) => when(job.created_at) },
      { title: "Took", sort: "-duration", style: ".wide.number.muted", cell: duration },
    ],
    none: () => welcome(known),
  });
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
