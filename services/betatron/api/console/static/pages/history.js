/* A tune or a magnet over time, across jobs and streams. */

import { ApiError, download, get, path } from "../api.js";
import { drawFigure, el, release, table } from "../report/report.js";
import { action, card, empty, heading, link, localTime, parseLabels, problem, remember } from "../widgets.js";
import { pageTabs } from "./library.js";
import { bandTrace } from "./live.js";

export async function historyPage(root, { parts: [what = "tunes"], query }) {
  if (what !== "tunes" && what !== "magnets")
    throw new ApiError(404, { message: "there is no such history" });
  const body = el("div.stack");
  let latest = 0;

  function filters() {
    const { tags, labels } = parseLabels(query.labels ?? "");
    const [since, until] = [query.since, query.until].map((time) => time && new Date(time).toISOString());
    const magnet = query.magnet?.toUpperCase().split(/[\s,]+/);
    return { tag: tags, label: labels, since, until, source: query.source, magnet };
  }

  async function update() {
    const asked = ++latest;
    remember(query);
    const rows = await get(`history/${what}`, filters()).then(
      ({ items }) => items,
      (error) => error,
    );
    if (asked !== latest) return;
    release(body);
    if (rows instanceof Error) return body.replaceChildren(problem(rows.message));
    if (!rows.length)
      return body.replaceChildren(
        empty(`No ${what} found`, el("p", "Each finished job of this kind adds to the history.")),
      );
    const plot = el("div.plot");
    body.replaceChildren(card(null, plot), card("Sources", sourceTable(rows, what)));
    await drawFigure(plot, what === "tunes" ? tuneFigure(rows) : magnetFigure(rows));
    // Zooming in asks again, for the frames that were averaged away.
    plot.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change || "xaxis.autorange" in change)) return;
      const times = [change["xaxis.range[0]"], change["xaxis.range[1]"]].map(
        (time) => time?.slice(0, 19).replace(" ", "T") ?? "",
      );
      [query.since, query.until] = [since.value, until.value] = times;
      update();
    });
  }

  const input = (name, attributes) =>
    el("input", { name, value: query[name], autocomplete: "off", ...attributes });
  const [since, until] = ["since", "until"].map((name) => input(name, { type: "datetime-local", step: 1 }));
  const save = (format) =>
    action(format === "parquet" ? "Parquet" : format.toUpperCase(), () =>
      download(`history/${what}`, `${what}.${format}`, { ...filters(), format }),
    );
  const names = what === "magnets" ? await newestMagnets() : [];
  if (what === "magnets") query.magnet ??= names[0];
  root.append(
    heading("History", query.source && ["From one source.", link(`history/${what}`, "Show all")]),
    el(
      "div.toolbar",
      pageTabs("history", ["tunes", "magnets"], what),
      el("div.actions.downloads", ["csv", "parquet", "tfs"].map(save)),
    ),
    el(
      "div.filters",
      { onchange: ({ target }) => ((query[target.name] = target.value), update()) },
      what === "magnets" &&
        input("magnet", {
          list: "magnets",
          class: "grow",
          placeholder: "Magnets, by name",
          "aria-label": "Magnets",
        }),
      input("labels", {
        class: "grow",
        placeholder: "Labels and tags: beam=1, fill=9000",
        "aria-label": "Labels and tags",
      }),
      el("label", "From", since),
      el("label", "to", until),
      el(
        "datalist",
        { id: "magnets" },
        names.map((value) => el("option", { value })),
      ),
    ),
    body,
  );
  await update();
}

/** The magnets of the newest result, the most significant error first. */
async function newestMagnets() {
  const [job] = (await get("jobs", { kind: "magnets", state: "succeeded", limit: 1 })).items;
  const rows = job ? (await get("history/magnets", { source: job.id })).items : [];
  const significance = (row) => Math.abs(row.error / row.sigma) || 0;
  return rows.sort((a, b) => significance(b) - significance(a)).map((row) => row.magnet);
}

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) groups.get(keyOf(row))?.push(row) ?? groups.set(keyOf(row), [row]);
  return [...groups];
}

const curveOf = (row) => `${row.source}/${row.channel}`;

// plotly.js knows no time zones, so it is given the local time as text.
const plotTime = (row) =>
  `${localTime(row.time)}.${String(new Date(row.time).getMilliseconds()).padStart(3, "0")}`;
const timeFigure = (title, y_title, traces) => ({
  title,
  x_title: "Local time",
  y_title,
  traces,
  layout: { height: 420, showlegend: true },
});

function tuneFigure(rows) {
  const seriesName = (row) => [row.beam && `Beam ${row.beam}`, row.plane].filter(Boolean).join(" ") || "Tune";
  const traces = groupBy(rows, seriesName).flatMap(([name, series]) => {
    // A gap between sources, so that no line joins two recordings.
    const points = groupBy(series, curveOf).flatMap(([, own]) => [...own, null]);
    const x = points.map((row) => row && plotTime(row));
    const band = bandTrace(
      name,
      x,
      points.map((row) => row && [row.low, row.high]),
    );
    const text = points.map((row) => row?.name ?? "");
    return [
      band,
      {
        name,
        mode: "lines+markers",
        marker: { size: rows.length > 100 ? 3 : 7 },
        x,
        y: points.map((row) => row?.tune),
        text,
      },
    ];
  });
  return timeFigure("Tune history", "Fractional tune", traces);
}

function magnetFigure(rows) {
  const traces = groupBy(rows, (row) => row.magnet)
    .slice(0, 20)
    .map(([name, own]) => ({
      name,
      mode: "markers",
      marker: { size: 8 },
      x: own.map(plotTime),
      y: own.map((row) => 1e4 * row.error),
      error_y: { array: own.map((row) => 1e4 * row.sigma), thickness: 1.5, width: 4 },
      text: own.map((row) => row.name ?? ""),
    }));
  return timeFigure("Magnet history", "Relative gradient error [10⁻⁴]", traces);
}

function sourceTable(rows, what) {
  const summary = ([, own]) => {
    const [first, last] = [own[0], own.at(-1)];
    const values =
      what === "tunes"
        ? [first.plane, own.reduce((sum, row) => sum + row.frames, 0), last.tune.toFixed(5)]
        : [last.magnet, 1e4 * last.error, 1e4 * last.sigma];
    return [
      link(path`jobs/${first.source}`, first.name ?? first.source),
      el("time", localTime(first.time)),
      first.fill,
      first.beam,
      ...values,
    ];
  };
  const columns =
    what === "tunes" ? ["Plane", "Frames", "Last tune"] : ["Magnet", "Error [10⁻⁴]", "σ [10⁻⁴]"];
  return table(
    ["Job or stream", "Time", "Fill", "Beam", ...columns],
    groupBy(rows, (row) => curveOf(row) + (row.magnet ?? ""))
      .reverse()
      .slice(0, 200)
      .map(summary),
  );
}
