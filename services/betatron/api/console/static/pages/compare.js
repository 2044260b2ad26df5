/* Two jobs side by side, with their figures overlaid. */

import { get, path } from "../api.js";
import { about } from "../form/finder.js";
import { alignedFacts, overlaid } from "../overlay.js";
import { drawReport, el, table, themeOf } from "../report/report.js";
import { card, chips, describe, heading, jobLink, words } from "../widgets.js";
import { inputOf, measuredAt, productOf, reportOf } from "./job.js";

export async function comparePage(root, { query }) {
  const jobs = await Promise.all([query.a, query.b].map((id) => get(path`jobs/${id}`)));
  const reports = await Promise.all(
    jobs.map(async (job) => (job.state === "succeeded" ? reportOf(await productOf(job)) : null)),
  );
  const colours = themeOf(document.body)("series").split(/\s+/);
  const sides = jobs.map((job, side) => ({
    job,
    report: reports[side],
    name: `${"AB"[side]}: ${job.title}`,
    colour: colours[side],
  }));
  const sideBySide = ([a, b]) => Object.keys({ ...a, ...b }).map((name) => [name, a?.[name], b?.[name]]);
  const columns = (rows, cell) =>
    table(
      ["", ...sides.map(({ name }) => name)],
      rows.map(([name, ...values]) => [name, ...values.map((value, side) => cell(value, jobs[side]))]),
    );
  const results = sideBySide(reports.every(Boolean) ? alignedFacts(sides) : jobs.map((job) => job.summary));
  const differing = sideBySide(jobs.map((job) => job.params)).filter(
    ([, a, b]) => contentOf(a, jobs[0]) !== contentOf(b, jobs[1]),
  );
  const { sections, missing } = comparedFigures(sides);
  const figures = el("div");
  const label = ({ job, colour }, side) =>
    el(
      "span",
      el("i.swatch", { style: `background: ${colour}` }),
      `${"AB"[side]}: `,
      jobLink(job),
      " ",
      measuredAt(job),
      " ",
      chips(job),
    );
  root.append(
    heading("Comparison", sides.map(label)),
    el(
      "div.columns",
      card("Results", columns(results, describe)),
      card(
        "Parameters that differ",
        differing.length
          ? columns(differing, parameter)
          : el("p.muted", "None, and the inputs have the same contents."),
      ),
    ),
    ...(missing.length
      ? [
          card(
            sections.length ? "Not plotted" : "No plot",
            missing.map((why) => el("p.muted", why)),
          ),
        ]
      : []),
    figures,
  );
  drawReport(figures, { facts: {}, sections });
}

/** Inputs count by their contents: two years' folders may have one name, and one file two. */
function contentOf(value, job) {
  return JSON.stringify([value ?? []].flat().map((item) => inputOf(job, item).fingerprint ?? item));
}

function parameter(value, job) {
  const inputs = [value].flat().map((item) => inputOf(job, item));
  if (!inputs.some((input) => input.fingerprint)) return describe(value);
  return el(
    "div",
    inputs.map((input) => el("div", input.name, about(input))),
  );
}

function comparedFigures(sides) {
  const [a, b] = sides.map(({ job }) => words(job.kind));
  const without = sides
    .filter(({ report }) => !report)
    .map(({ name }) => `${name} has no report to draw from.`);
  if (without.length) return { sections: [], missing: without };
  const found = overlaid(sides);
  if (found.sections.length || a === b) return found;
  return {
    sections: [],
    missing: [`These jobs are of different kinds, ${a} and ${b}, which have no plot in common.`],
  };
}
