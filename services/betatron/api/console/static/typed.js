/* Times and labels, as people type and read them. Every page uses the same spelling. */

/** As 2026-05-01 08:00:00, which is how Swedish writes it. */
export const localTime = (time) => new Date(time).toLocaleString("sv");

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function timeSpan(seconds) {
  if (seconds < 100) return `${+seconds.toPrecision(2)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86_400)} days`;
}

const TIME = /^(\d{4}-\d\d-(\d\d))(?:[ T]+(\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)? *(Z|UTC|[+-]\d\d:?\d\d)?$/i;

/**
 * A time as ISO 8601 in UTC. Without a zone the text is in the browser's.
 * A date alone is that day's start or, with `dayEnd`, its end.
 */
export function parseTime(text, { dayEnd } = {}) {
  const [, date, day, clock, seconds = "", zone = ""] = text.trim().match(TIME) ?? [];
  const time = clock?.padStart(5, "0") ?? (dayEnd ? "24:00" : "00:00");
  const moment = new Date(`${date}T${time}${seconds}${zone.toUpperCase().replace("UTC", "Z")}`);
  // JavaScript takes 30 February for 2 March.
  if (isNaN(moment) || new Date(date).getUTCDate() !== Number(day))
    throw new Error(`“${text}” isn't a time. Write it like 2026-05-01 or 2026-05-01 08:30.`);
  return moment.toISOString();
}

const TOKEN = /(?<name>[\w.-]+)\s*=|(?<mark>,|(?<![^\s,])#)|"(?<quoted>[^"]*)"|[^\s,]+/g;
// The history groups by these, and they are one word: in "beam=1 md", md is a tag.
const ONE_WORD = ["fill", "beam", "plane"];

/** Reads "fill=9000, note=after the ramp, md" as the search does: commas separate, and quotes keep a text whole. */
export function parseLabels(text) {
  const terms = [{ words: [] }];
  for (const { 0: word, groups } of text.matchAll(TOKEN)) {
    if (groups.name || groups.mark) terms.push({ name: groups.name, words: [] });
    else terms.at(-1).words.push(groups.quoted ?? word);
    if (ONE_WORD.includes(terms.at(-1).name) && terms.at(-1).words.length) terms.push({ words: [] });
  }
  const given = terms
    .map(({ name, words }) => [name, words.join(" ")])
    .filter(([name, value]) => name || value);
  return {
    labels: Object.fromEntries(given.filter(([name]) => name)),
    tags: given.filter(([name]) => !name).map(([, tag]) => tag),
  };
}

/** The text that `parseLabels` reads back. */
export function labelsText({ labels, tags }) {
  const whole = (text, name) =>
    /[,#=]/.test(text) || (ONE_WORD.includes(name) && text.includes(" ")) ? `"${text}"` : text;
  const named = Object.entries(labels).map(([name, value]) => `${name}=${whole(value, name)}`);
  return [...named, ...tags.map((tag) => whole(tag))].join(", ");
}
