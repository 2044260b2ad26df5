/* Picking channels from those in the chosen recording. */

import { ended, path, request, submitJob } from "../api.js";
import { el } from "../report/report.js";
import { select, sentence } from "../widgets.js";

/** Until the recording's channels are known, or if it can't be read, this is the `typed` control. */
export function channelControl(typed, recording, schema) {
  const note = el("p.help", { role: "status" });
  const slot = el("div.pickers", typed.element);
  let [pickers, latest] = [[], undefined];

  function read() {
    if (!pickers.length) return typed.read();
    const names = pickers.map((picker) => picker.value).filter(Boolean);
    if (!names.length && pickers[0].length > 2) throw new Error("choose one of the file's channels.");
    return schema.type === "array" && names.length ? names : names[0];
  }

  recording.watch(async ([first]) => {
    if (first === latest) return;
    const picked = pickers.length > 0;
    const before = [(picked ? pickers.map((picker) => picker.value) : typed.read()) ?? []].flat();
    [pickers, latest] = [[], first];
    slot.replaceChildren(typed.element);
    Object.assign(note, { className: "help", textContent: first ? "Reading the file's channels…" : "" });
    // A failed upload says so itself.
    const reference = await Promise.resolve(first?.reference).catch(() => {});
    const job = reference && (await listChannels(reference).catch((error) => ({ error: error.message })));
    if (first !== latest) return;
    if (!job) return note.replaceChildren();
    note.textContent = sentence(job.error ?? "");
    note.className = job.error ? "error" : "help";
    if (job.error) return;
    const options = job.summary.channels.map(({ name, shape }) => [
      name,
      `${name || "The only one"} (${shape.join(" × ")})`,
    ]);
    const count = Math.min(options.length, schema.type === "array" ? (schema.maxItems ?? 2) : 1);
    pickers = Array.from({ length: count }, (_, index) => {
      const blank = options.length > 1 ? [["", index ? "No other channel" : "Choose…"]] : [];
      const attributes = index ? { "aria-label": `Channel ${index + 1}` } : { id: typed.element.id };
      // What was typed, or given to an earlier job, may be a short form such as H.
      const typedIn = !picked && before[index] && !options.some(([name]) => name === before[index]);
      return select(
        attributes,
        [...blank, ...(typedIn ? [[before[index], before[index]]] : []), ...options],
        before[index],
      );
    });
    if (count) slot.replaceChildren(...pickers);
  });
  return { element: el("div.pickers", slot, note), read };
}

/** A worker reads the file, so that the API never parses one. The job is of no interest afterwards. */
async function listChannels(file) {
  const job = await ended(await submitJob({ kind: "channels", params: { file } }));
  await request("DELETE", path`jobs/${job.id}`);
  return job;
}
