/* Calls to the HTTP API. The key travels in a header, never in a cookie or an address. */

const KEY = "betatron-key";

export const key = {
  get: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(KEY, value),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(KEY)),
};

export class ApiError extends Error {
  /** `status` is 0 when there was no answer. `detail` maps each rejected field to its reasons. */
  constructor(status, body) {
    super(body?.message ?? (status ? `the server answered ${status}` : "the server isn't answering"));
    this.status = status;
    this.detail = body?.detail ?? {};
  }
}

const noAnswer = () => Promise.reject(new ApiError(0));
const pause = (seconds) => new Promise((done) => setTimeout(done, 1000 * seconds));

// A hung server or a cut network gives no error. After these many seconds: say so, and ask anew.
const [SLOW, LOST] = [5, 30];

let visit = new AbortController();
/** Ends the visit to the page that is shown. Returns the signal that will tell of the next one's end. */
export function nextVisit() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

/** Builds a path with each value escaped: path`jobs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Lists repeat their name, and empty values are left out. */
export function queryString(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

export async function request(method, address, { query = {}, body, headers, signal } = {}) {
  const response = await fetch(`api/v1/${address}?${queryString(query)}`, {
    method,
    headers: {
      Authorization: `Bearer ${key.get()}`,
      ...(body && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: body && JSON.stringify(body),
    signal,
  }).catch(noAnswer);
  if (response.ok) return response;
  throw refusal(response.status, await response.json().catch(() => null));
}

function refusal(status, body) {
  if (status === 401) dispatchEvent(new Event("key-refused"));
  return new ApiError(status, body);
}

// A number would lose the digits of a seed above 2^53, so that stays text, which the server takes too.
const parse = (text) => JSON.parse(text.replace(/("seed": ?)(\d{16,})(?=[\s,}])/g, '$1"$2"'));
const json = (response) => response.text().then(parse).catch(noAnswer);

const overdue = new Set();
function markOverdue(call, on) {
  overdue[on ? "add" : "delete"](call);
  document.getElementById("offline").hidden = !overdue.size;
}

/** For a request that is safe to repeat: repeats it while the server is away, until the page is left. */
async function patiently(method, address, options) {
  const { signal: left } = visit;
  const wait = options.query?.wait ?? 0;
  const slow = setTimeout(() => markOverdue(options, true), 1000 * (SLOW + wait));
  try {
    // The limit grows, so that an answer that is only slow arrives in the end.
    for (let limit = LOST + wait; ; ) {
      const signal = AbortSignal.timeout(1000 * limit);
      try {
        return await request(method, address, { ...options, signal }).then(json);
      } catch (error) {
        if (left.aborted || ![0, 502, 503, 504].includes(error.status)) throw error;
      }
      if (signal.aborted) limit *= 2;
      markOverdue(options, true);
      await pause(1);
    }
  } finally {
    clearTimeout(slow);
    markOverdue(options, false);
  }
}

export const get = (address, query) => patiently("GET", address, { query });
export const post = (address, body) => request("POST", address, { body }).then(json);

export const uniqueText = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** If the answer is lost, the repeated request gets the job that the first one made. */
export const submitJob = (body) =>
  patiently("POST", "jobs", { body, headers: { "Idempotency-Key": uniqueText() } });

export const isActive = (job) => job.state === "queued" || job.state === "running";

export async function ended(job) {
  while (isActive(job)) job = await get(path`jobs/${job.id}`, { wait: 20 });
  return job;
}

export const collectionOf = (type) => `${type}s`;

export function fileAddress(type, id, file) {
  return path`${collectionOf(type)}/${id}/files/` + file.split("/").map(encodeURIComponent).join("/");
}

let kindsRequest;
/** The job kinds, by name. */
export function kinds() {
  kindsRequest ??= get("kinds").then(
    ({ items }) => new Map(items.map((kind) => [kind.name, kind])),
    (error) => ((kindsRequest = undefined), Promise.reject(error)),
  );
  return kindsRequest;
}

/** Uploads [path, File] pairs as one file or folder. fetch() can't report an upload's progress. */
export function upload(files, onProgress) {
  const form = new FormData();
  for (const [name, file] of files) form.append("file", file, name);
  return new Promise((resolve, reject) => {
    const transfer = new XMLHttpRequest();
    transfer.open("POST", "api/v1/uploads");
    transfer.setRequestHeader("Authorization", `Bearer ${key.get()}`);
    transfer.responseType = "json";
    transfer.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    transfer.onloadend = () =>
      transfer.status === 201
        ? resolve(transfer.response)
        : reject(refusal(transfer.status, transfer.response));
    transfer.send(form);
  });
}

export async function download(address, name, query) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await request("GET", address, { query })).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * Calls `update` now and then every `seconds`, until it returns false or the page is left.
 * Resolves after the first call.
 */
export async function poll(signal, seconds, update) {
  async function follow() {
    for (let more; more !== false; ) {
      await pause(seconds);
      if (signal.aborted) return;
      try {
        more = document.hidden || (await update());
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 404 && !signal.aborted) return reload();
      }
    }
  }
  if ((await update()) !== false) follow();
}

export const reload = () => dispatchEvent(new HashChangeEvent("hashchange"));
