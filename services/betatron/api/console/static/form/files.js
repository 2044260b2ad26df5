/* From the files that a user drops or chooses to uploads, each a list of [path, File] pairs. */

const ARCHIVE = /\.(zip|tar|tgz|tar\.\w+)$/i;
const MEASUREMENTS = ["measurement", "before", "after"];
// Files that only ever come as part of a folder: of a model, a lattice, or what a job made.
const OF_A_FOLDER = /^(summary\.json|lattice\.toml|twiss_(elements|ac|adt)\.(dat|tfs))$/i;

/** Each of the `entries` is one upload for this `input`, unless loose files are really one folder's contents. */
export function asUploads(entries, input) {
  const filled = entries.filter((entry) => entry.length);
  if (filled.length < 2) return filled;
  if (!input.room) return [asFolder(filled)];
  const loose = filled.filter(([[name]]) => !name.includes("/") && !ARCHIVE.test(name));
  if (
    loose.length < 2 ||
    !belongTogether(
      loose.map(([[name]]) => name),
      input,
    )
  )
    return filled;
  return [asFolder(loose), ...filled.filter((entry) => !loose.includes(entry))];
}

function belongTogether(names, { kind, param, room }) {
  const endings = new Set(names.map((name) => name.split(".").at(-1).toLowerCase()));
  return (
    names.length > room ||
    names.some((name) => OF_A_FOLDER.test(name)) ||
    kind === "kicks" ||
    MEASUREMENTS.includes(param) ||
    (param === "model" && endings.size > 1) // A MAD-X job, with its sequence and strengths.
  );
}

function asFolder(entries) {
  const files = entries.flat();
  const [first] = files
    .map(([name]) => name.split(/[./]/)[0])
    .filter(Boolean)
    .sort();
  return files.map(([name, file]) => [`${first} and ${files.length - 1} more/${name}`, file]);
}

/** The [path, File] pairs of a dropped file or folder. */
export async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const children = [];
  // The browser hands a folder's entries over in batches.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; )
    children.push(...batch);
  return (await Promise.all(children.map(filesUnder))).flat();
}
