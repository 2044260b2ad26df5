/* The fields that say what a job is of: its name, labels and time. */

import { el } from "../report/report.js";
import { labelsText, localTime, parseLabels, parseTime, ZONE } from "../typed.js";
import { chips } from "../widgets.js";
import { field, textControl } from "./fields.js";

/**
 * They start as the `earlier` job's. Once one of the `measured` controls gets other data, those would file the new job
 * under the wrong fill, so what is left of them is cleared, and the `note` says so. Tags stay.
 */
export function recordFields(earlier, measured) {
  // A beam or plane that was read from the channel's name is read again, since the channel may change.
  const isDerived = ([name, value]) => String(earlier.summary?.channels?.[0]?.[name]) === value;
  const old = {
    labels: Object.fromEntries(Object.entries(earlier?.labels ?? {}).filter((label) => !isDerived(label))),
    tags: earlier?.tags ?? [],
  };
  const oldTime = earlier?.measured_at && localTime(earlier.measured_at);
  const name = textControl({ value: earlier?.name });
  const labels = textControl({ value: labelsText(old), placeholder: "fill=9000, beam=1, ramp" }, (text) =>
    text === labelsText(old) ? old : parseLabels(text),
  );
  const time = textControl({ value: oldTime, placeholder: "2026-05-01 08:30" }, (text) =>
    text === oldTime ? earlier.measured_at : parseTime(text),
  );
  const preview = el("div");
  const showLabels = () => preview.replaceChildren(...chips(labels.read() ?? {}));
  labels.element.oninput = showLabels;
  showLabels();

  const note = el(
    "p.banner",
    { role: "status", hidden: true },
    "This is other data, so the earlier job's name, labels and time were cleared.",
  );
  const known = Object.values(earlier?.input_details ?? {}).flat();
  const isNew = (item) => item && !known.some(({ fingerprint }) => fingerprint === item.fingerprint);
  function forget() {
    const typed = labels.read() ?? old;
    const own = Object.entries(typed.labels).filter(([key, value]) => old.labels[key] !== value);
    labels.element.value = labelsText({ labels: Object.fromEntries(own), tags: labels.read()?.tags ?? [] });
    if (name.element.value === earlier.name) name.element.value = "";
    if (time.element.value === oldTime) time.element.value = "";
    showLabels();
    note.hidden = false;
  }
  if (earlier?.name || oldTime || Object.keys(old.labels).length)
    for (const control of measured) control.watch((items) => note.hidden && items.some(isNew) && forget());

  function complete() {
    const given = labels.read();
    const [empty] = Object.entries(given?.labels ?? {}).find(([, value]) => !value) ?? [];
    if (empty) throw new Error(`“${empty}=” needs a value.`);
    return given;
  }

  const fields = [
    field("name", "Name", "For the list of jobs. Later jobs can take the output by this name.", name),
    field("labels", "Labels and tags", "To search and plot the history by. Commas separate them.", {
      read: complete,
      element: el("div.pickers", labels.element, preview),
    }),
    field("measured_at", "Measured at", `Its place in the history, in ${ZONE} time.`, time),
  ];
  return { fields, note };
}
