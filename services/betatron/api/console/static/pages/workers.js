/* The queues, and the workers that serve them. */

import { get, poll } from "../api.js";
import { el, table } from "../report/report.js";
import { card, heading, jobLink, when, words } from "../widgets.js";

export async function workersPage(root, { signal }) {
  const body = el("div.stack");
  let drawn;
  root.append(
    heading("Workers", ["Add one on any machine with", el("code", "betatron worker SERVICE")]),
    body,
  );
  await poll(signal, 2, async () => {
    const fleet = await get("workers");
    if (drawn === JSON.stringify(fleet)) return;
    const running = await get("jobs", { state: "running", limit: 1000 });
    drawn = JSON.stringify(fleet);
    const columns = ["Worker", "Queues", "Busy", "Running", "Version", "Started"];
    const workers = fleet.workers.length
      ? table(
          columns,
          fleet.workers.map((worker) => workerRow(worker, running.items)),
        )
      : el("p.muted", "No worker is running.");
    body.replaceChildren(el("div.tiles.queues", fleet.queues.map(queueTile)), card(null, workers));
  });
}

function queueTile(queue) {
  const count = (number, label) => el("div", el("strong", String(number)), el("span.muted", label));
  const state = !queue.workers ? "failed" : queue.running ? "running" : "succeeded";
  const served = queue.workers ? `${queue.workers} worker${queue.workers > 1 ? "s" : ""}` : "no worker";
  return el(
    "section.card",
    el(
      "header",
      el("h2", queue.name === "madx" ? "MAD-X" : words(queue.name)),
      el("span.badge", { "data-state": state }, served),
    ),
    el("div.counts", count(queue.running, "running"), count(queue.queued, "queued")),
  );
}

function workerRow(worker, running) {
  const jobs = running.filter((job) => worker.running.includes(job.id)).map((job) => el("div", jobLink(job)));
  const busy = `${worker.running.length} of ${worker.concurrency}`;
  return [
    worker.name,
    worker.queues.join(", "),
    busy,
    el("div", jobs),
    worker.version,
    when(worker.started_at),
  ];
}
