/* Two jobs side by side, with their figures overlaid. */

import { get, path } from "../api.js";
import { drawReport, el, table } from "../report/report.js";
import { card, describe, heading, jobTitle, link } from "../widgets.js";
import { inputName, productOf, reportOf } from "./job.js";

const LETTERS = ["A", "B"];

export async function comparePage(root, { query }) {
  const jobs = await Promise.all([query.a, query.b].map((id) => get(path`jobs/${id}`)));
  const reports = await Promise.all(jobs.map(async (job) => reportOf(await productOf(job))));
  const both = reports.every(Boolean);
  const parameters = sideBySide(jobs.map(readableParameters)).filter(
    ([, a, b]) => JSON.stringify(a) !== JSON.stringify(b),
  );
  const results = sideBySide(both ? reports.map((report) => report.facts) : jobs.map((job) => job.summary));
  const columns = (rows) =>
    table(
      ["", ...LETTERS],
      rows.map(([name, ...values]) => [name, ...values.map(describe)]),
    );
  const figures = el("div");
  root.append(
    heading(
      "Comparison",
      jobs.map((job, side) =>
        el("span", el("span.chip", LETTERS[side]), link(path`jobs/${job.id}`, jobTitle(job))),
      ),
    ),
    el(
      "div.columns",
      card("Results", columns(results)),
      card("Parameters that differ", parameters.length ? columns(parameters) : el("p.muted", "None.")),
    ),
    figures,
  );
  if (both) drawReport(figures, { facts: {}, sections: overlaid(...reports) });
}

function readableParameters(job) {
  const named = (value) =>
    Array.isArray(value) ? value.map(named) : typeof value === "string" ? inputName(job, value) : value;
  return Object.fromEntries(Object.entries(job.params).map(([name, value]) => [name, named(value)]));
}

const sideBySide = ([a, b]) => Object.keys({ ...a, ...b }).map((name) => [name, a[name], b[name]]);

/** Figures with the same title, tab and axes are drawn as one. An image stays only if both have the same one. */
function overlaid(first, second) {
  const identity = (figure) => JSON.stringify([figure.title, figure.tab, figure.x_title, figure.y_title]);
  const marks = (figure, side) =>
    figure.traces
      .filter((trace) => trace.type !== "heatmap" && trace.visible !== "legendonly")
      .map(({ legendgroup, ...trace }) => ({
        ...trace,
        name: `${LETTERS[side]}: ${trace.name ?? ""}`,
        line: { dash: trace.line?.dash },
        marker: { symbol: side ? "diamond-open" : "circle" },
      }));
  return first.sections.flatMap((figure) => {
    const other =
      figure.traces && second.sections.find((candidate) => identity(candidate) === identity(figure));
    const traces = other ? [...marks(figure, 0), ...marks(other, 1)] : [];
    const image = figure.traces?.find((trace) => trace.type === "heatmap");
    if (image && other?.traces.some((trace) => trace.z?.bdata === image.z.bdata)) traces.unshift(image);
    const layout = { ...figure.layout };
    for (const axis of ["xaxis", "yaxis"])
      layout[axis] = { ...layout[axis], range: undefined, autorange: true };
    return traces.length ? [{ ...figure, traces, layout, caption: "" }] : [];
  });
}
