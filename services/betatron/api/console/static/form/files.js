/* From the files that a user drops or chooses to uploads, each a list of [path, File] pairs. */

const ARCHIVE = /\.(zip|tar|tgz|tar\.\w+)$/i;
// Files that only ever come as part of a folder: of a model, a lattice, or what a job made.
const OF_A_FOLDER = /^(summary\.json|lattice\.toml|twiss_(elements|ac|adt)\.(dat|tfs))$/i;

/**
 * Each of the `entries` is one upload, unless loose files are really one folder's contents: because they are more
 * than the `room` of the input, or it `takesFolders` only, or one of them gives it away.
 */
export function asUploads(entries, { room, takesFolders }) {
  const isLoose = ([[name]]) => !name.includes("/") && !ARCHIVE.test(name);
  const filled = entries.filter((entry) => entry.length);
  if (filled.length < 2) return filled;
  if (room === 1) return [asFolder(filled)];
  const loose = filled.filter(isLoose);
  const together = takesFolders || filled.length > room || loose.some(([[name]]) => OF_A_FOLDER.test(name));
  return together && loose.length > 1
    ? [asFolder(loose), ...filled.filter((entry) => !isLoose(entry))]
    : filled;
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
