/* Draws a report (see document.py) into an element. Used by report.html and by the console. */
"use strict";

function drawReport(root, report) {
  const add = (parent, tag, text) => {
    const element = parent.appendChild(document.createElement(tag));
    if (text !== undefined && text !== null) element.textContent = text;
    return element;
  };
  root.replaceChildren();
  root.classList.add("report");
  add(root, "h1", report.title);
  const facts = add(root, "dl");
  for (const [name, value] of Object.entries(report.facts)) {
    const fact = add(facts, "div");
    add(fact, "dt", name);
    add(fact, "dd", value);
  }
  for (const section of report.sections) {
    const card = add(root, "section");
    add(card, "h2", section.title);
    if (section.traces) {
      Plotly.newPlot(add(card, "div"), section.traces, figureLayout(section), {
        responsive: true,
        displaylogo: false,
      });
    } else {
      const table = add(add(card, "div"), "table");
      const head = add(table, "tr");
      section.columns.forEach((name) => add(head, "th", name));
      for (const cells of section.rows) {
        const row = add(table, "tr");
        cells.forEach((cell) => add(row, "td", cell));
      }
    }
    if (section.caption) add(card, "p", section.caption);
  }
}

function figureLayout(figure) {
  const axis = (title, extra) => ({ title: { text: title }, automargin: true, gridcolor: "#e6e9ee", ...extra });
  return {
    height: 380,
    margin: { l: 60, r: 15, t: 30, b: 45 },
    font: { family: "system-ui, sans-serif" },
    colorway: ["#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#64748b"],
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    ...figure.layout,
    xaxis: axis(figure.x_title, figure.layout.xaxis),
    yaxis: axis(figure.y_title, figure.layout.yaxis),
  };
}
