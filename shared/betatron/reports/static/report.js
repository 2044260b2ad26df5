/* Draws a report (see document.py). report.html holds a copy of this module, and the console imports it. */

/** An element. Strings among the children become text, never markup; `on...` attributes are listeners. */
export function el(tagAndClasses, ...content) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...content.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function formatValue(value, digits = 4) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return String(value);
  if (Number.isInteger(value)) return String(value).replace("-", "−");
  const size = Math.abs(value);
  const text =
    size < 1e-3
      ? value.toExponential(2)
      : size >= 10 ** digits
        ? value.toFixed(0)
        : value.toPrecision(digits);
  return text.replaceAll("-", "−");
}

// The report that each element shows.
const reports = new WeakMap();

/** `heading` is the element for its title. */
export function drawReport(root, report, heading = "h1") {
  const zoom = new Map();
  const groups = [];
  for (const section of report.sections) {
    const group = groups.at(-1);
    if (section.tab && group?.[0].tab && group[0].title === section.title) group.push(section);
    else groups.push([section]);
  }
  root.classList.add("report");
  root.replaceChildren(...opening(report, heading), ...groups.map((group) => sectionCard(group, zoom)));
  reports.set(root, report);
}

const opening = (report, heading) => [
  ...(report.title ? [el(`${heading}.subject`, report.title)] : []),
  ...(report.warnings ?? []).map((warning) => el("p.banner", { role: "alert" }, warning)),
  facts(report.facts),
];

const fullTitle = (section) => [section.title, section.tab].filter(Boolean).join(", ");

/** Paper has no tabs and doesn't scroll. The browser waits for nothing, so all is drawn at once. */
function layOutForPaper(root) {
  const report = reports.get(root);
  const paper = root.appendChild(el("div.paper", opening(report, "h1")));
  for (const section of report.sections) {
    const body = section.traces ? el("div.plot") : table(section.columns, section.rows);
    const caption = section.caption && el("p.caption", section.caption);
    paper.append(el("section.card", el("header", el("h2", fullTitle(section))), body, caption));
    if (section.traces) drawFigure(body, section);
  }
  addEventListener("afterprint", () => (release(paper), paper.remove()), { once: true });
}
addEventListener("beforeprint", () => document.querySelectorAll(".report").forEach(layOutForPaper));

export function facts(values) {
  const fact = ([name, value]) =>
    el("div.card", el("dt", name), el(value.length > 22 ? "dd.long" : "dd", value));
  return el("dl.facts", { hidden: !Object.keys(values).length }, Object.entries(values).map(fact));
}

/** A row of tabs that calls `choose(index)`, at once for the first. */
export function tabs(names, choose, first = 0) {
  const select = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-selected", index === chosen));
    choose(chosen);
  };
  const buttons = names.map((name, index) =>
    el("button", { type: "button", role: "tab", onclick: () => select(index) }, name),
  );
  select(first);
  return el("div.tabs", { role: "tablist" }, buttons);
}

function sectionCard(sections, zoom) {
  const body = el("div");
  const show = (index) => {
    const section = sections[index];
    release(body);
    body.replaceChildren(section.traces ? plot(section, zoom) : table(section.columns, section.rows));
    if (section.caption) body.append(el("p.caption", section.caption));
  };
  const chooser = tabs(
    sections.map((section) => section.tab),
    show,
  );
  const small = sections.every((section) => section.columns?.length <= 6);
  // Choosing a beam or a plane chooses it on the other cards too.
  chooser.onclick = ({ target, isTrusted }) => {
    const others = isTrusted
      ? chooser.closest(".report").querySelectorAll("[role=tab][aria-selected=false]")
      : [];
    [...others].filter((other) => other.textContent === target.textContent).forEach((other) => other.click());
  };
  return el(
    small ? "section.card.half" : "section.card",
    el("header", el("h2", sections[0].title), sections[0].tab ? chooser : null),
    body,
  );
}

/** A time sorts by its moment, and a `data` element by its number, whatever they show. */
function sortKey(cell) {
  if (cell instanceof HTMLTimeElement) return Date.parse(cell.dateTime);
  if (cell instanceof HTMLDataElement) return Number(cell.value);
  return cell?.textContent ?? cell ?? -Infinity;
}

/** Numbers first, then text with the numbers inside it in order: Q2 before Q10. */
function inOrder(a, b) {
  const [aIsText, bIsText] = [a, b].map((key) => typeof key === "string");
  if (aIsText && bIsText) return a.localeCompare(b, "en", { numeric: true });
  return aIsText - bIsText || (a > b) - (a < b);
}

/** A table that sorts by the column that is clicked. Cells are values or elements. */
export function table(columns, rows) {
  const numeric = columns.map((_, column) => rows.some((row) => typeof row[column] === "number"));
  const cell = (value, column) =>
    el(numeric[column] ? "td.number" : "td", value instanceof Node ? value : formatValue(value));
  const drawn = rows.map((row) => ({ row, element: el("tr", row.map(cell)) }));
  const body = el(
    "tbody",
    drawn.map(({ element }) => element),
  );
  const sort = (column) => {
    const direction = heads[column].ariaSort === "ascending" ? -1 : 1;
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[column].ariaSort = direction > 0 ? "ascending" : "descending";
    drawn.sort((a, b) => direction * inOrder(sortKey(a.row[column]), sortKey(b.row[column])));
    body.append(...drawn.map(({ element }) => element));
  };
  const heads = columns.map((name, column) =>
    el(
      numeric[column] ? "th.number" : "th",
      name && el("button", { type: "button", onclick: () => sort(column) }, name),
    ),
  );
  return el("div.scroll", el("table", el("thead", el("tr", heads)), body));
}

/** A figure that is drawn when it scrolls into view. Figures that share `zoom` and an x title zoom together. */
export function plot(figure, zoom = new Map()) {
  const element = el("div.plot");
  const watcher = new IntersectionObserver(async ([entry]) => {
    if (!entry.isIntersecting) return;
    watcher.disconnect();
    if (!zoom.has(figure.x_title)) zoom.set(figure.x_title, { plots: [] });
    const shared = zoom.get(figure.x_title);
    await drawFigure(element, figure, shared.range);
    shared.plots = [...shared.plots.filter((other) => other.isConnected), element];
    element.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change || "xaxis.autorange" in change) || shared.busy) return;
      shared.range = change["xaxis.autorange"] ? undefined : [...element.layout.xaxis.range];
      const same = () => (shared.range ? { "xaxis.range": [...shared.range] } : { "xaxis.autorange": true });
      shared.busy = true;
      const others = shared.plots.filter((other) => other !== element && other.isConnected);
      Promise.all(others.map((other) => Plotly.relayout(other, same()))).finally(() => (shared.busy = false));
    });
  });
  watcher.observe(element);
  return element;
}

/** Frees the plots inside an element that is about to be emptied. */
export function release(element) {
  element.querySelectorAll(".js-plotly-plot").forEach((drawn) => Plotly.purge(drawn));
}

let plotlyLoaded;
/** report.html ends with plotly.js. The console fetches it, which takes a while, so not before its first page shows. */
export async function loadPlotly() {
  if (document.readyState === "loading")
    await new Promise((parsed) => addEventListener("DOMContentLoaded", parsed));
  return (plotlyLoaded ??=
    window.Plotly ??
    new Promise((onload, reject) => {
      const onerror = () => ((plotlyLoaded = undefined), reject(new Error("plotly.js didn't load")));
      document.head.append(el("script", { src: new URL("plotly.min.js", import.meta.url), onload, onerror }));
    }));
}

/** Draws a figure, or updates the one that is there and keeps its zoom. */
export async function drawFigure(element, figure, xRange) {
  if (!window.Plotly) await loadPlotly();
  const theme = themeOf(element);
  const narrow = element.clientWidth < 560;
  const image = figure.traces.some((trace) => trace.type === "heatmap");
  const extra = figure.layout ?? {};
  const axis = (title, more, width = narrow ? 45 : 120) => ({
    title: { text: wrapped(title, width), standoff: 8 },
    automargin: true,
    showgrid: !image,
    zeroline: !image,
    gridcolor: theme("grid"),
    zerolinecolor: theme("line"),
    linecolor: theme("line"),
    exponentformat: "power",
    minorloglabels: "complete",
    ...more,
  });
  const layout = {
    height: image && !narrow ? 440 : 340,
    // Wide enough for the usual labels: when they don't fit, plotly.js draws everything twice.
    margin: { l: narrow ? 45 : 70, r: narrow || !image ? 10 : 80, t: 46, b: 56 },
    font: {
      family: getComputedStyle(document.body).fontFamily,
      size: narrow ? 11 : 12.5,
      color: theme("muted"),
    },
    paper_bgcolor: "#0000",
    plot_bgcolor: image ? IMAGE_COLOURS[0][1] : "#0000",
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", itemsizing: "constant", maxheight: 0.3 },
    showlegend: figure.traces.some((trace) => trace.name) && figure.traces.length > 1,
    modebar: { bgcolor: "#0000", color: theme("muted"), activecolor: theme("accent") },
    hoverlabel: { namelength: -1 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    uirevision: true,
    meta: fullTitle(figure),
    ...extra,
    xaxis: axis(figure.x_title, { ...extra.xaxis, ...(xRange && { range: [...xRange] }) }),
    yaxis: axis(figure.y_title, extra.yaxis, 36),
  };
  const palette = image ? OVER_IMAGE : theme("series").split(/\s+/);
  const camera = { name: "toImage", title: "Save a picture", icon: Plotly.Icons.camera, click: savePicture };
  return Plotly.react(element, styled(figure.traces, palette, narrow), layout, {
    responsive: true,
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", camera]],
  });
}

export const themeOf = (element) => (name) => getComputedStyle(element).getPropertyValue(`--${name}`).trim();

/** A picture leaves the page, so it takes along the page's background and titles. */
function savePicture(element) {
  const [theme, { layout, data }] = [themeOf(element), element];
  const subjects = [...document.querySelectorAll("h1, .subject")].map((title) => title.textContent);
  const width = Math.max(element.clientWidth, 800);
  const subject = wrapped([...new Set(subjects)].join(" · "), Math.floor(width / 7));
  const above = 44 + 17 * subject.split("<br>").length;
  const title = {
    text: asText(layout.meta),
    subtitle: { text: subject, font: { size: 12.5, color: theme("muted") } },
    font: { size: 16, weight: 600, color: theme("text") },
    x: 0,
    y: 1,
    yanchor: "top",
    pad: { l: 16, t: 14 },
  };
  const margin = { ...layout.margin, t: layout.margin.t + above };
  return Plotly.downloadImage(
    { data, layout: { ...layout, title, margin, paper_bgcolor: theme("card") } },
    {
      filename: `${subjects[0] ?? ""} ${layout.meta}`.trim(),
      width,
      height: layout.height + above,
      scale: 2,
    },
  );
}

// Bright enough to stand out from every colour of the image.
const OVER_IMAGE = ["#ff4057", "#ffd23f", "#f472d0", "#22d3ee", "#c4b5fd", "#a3e635"];
const IMAGE_COLOURS = [
  [0, "#080b1f"],
  [0.35, "#16275c"],
  [0.65, "#1b6c94"],
  [0.87, "#46b5b8"],
  [1, "#c9f5e4"],
];

// plotly.js reads some HTML in its labels.
const asText = (text) =>
  Array.isArray(text) ? text.map(asText) : String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

const wrapped = (text, width) =>
  (text.match(new RegExp(`\\S.{0,${width - 1}}(?= |$)|\\S+`, "g")) ?? []).map(asText).join("<br>");

function styled(traces, palette, narrow) {
  const names = [
    ...new Set(traces.filter((trace) => trace.type !== "heatmap").map((trace, index) => trace.name ?? index)),
  ];
  return traces.map((given, index) => {
    const { colour, ...trace } = given;
    for (const label of ["name", "text", "hovertext"])
      if (trace[label] != null) trace[label] = asText(trace[label]);
    for (const axis of ["x", "y"])
      if (typeof trace[axis]?.[0] === "string") trace[axis] = asText(trace[axis]);
    if (trace.type === "heatmap") {
      const colorbar = { thickness: 12, outlinewidth: 0, xpad: 6, ...trace.colorbar };
      return { colorscale: IMAGE_COLOURS, showscale: !narrow, ...trace, colorbar };
    }
    const color = colour ?? palette[Math.max(0, names.indexOf(given.name ?? index)) % palette.length];
    trace.legendgroup ??= trace.name;
    if (trace.fill === "toself") {
      const alone = !traces.some((other) => other !== given && other.name === given.name);
      return { fillcolor: `${color}4d`, showlegend: alone, ...trace, line: { width: 0, ...trace.line } };
    }
    trace.line = { color, width: palette === OVER_IMAGE && color === palette[0] ? 2.4 : 1.6, ...trace.line };
    trace.marker = { color, size: 5, ...trace.marker };
    if (trace.error_y) trace.error_y = { color: `${color}70`, thickness: 1, width: 0, ...trace.error_y };
    return trace;
  });
}
