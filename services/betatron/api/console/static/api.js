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

/** Builds a path with each value escaped: path`jobs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Lists repeat their name, and empty values are left out. */
export function queryString(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

export async function request(method, address, { query = {}, body } = {}) {
  const response = await fetch(`api/v1/${address}?${queryString(query)}`, {
    method,
    headers: { Authorization: `Bearer ${key.get()}`, ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
  }).catch(noAnswer);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("key-refused"));
  throw new ApiError(response.status, await response.json().catch(() => null));
}

// A number would lose the digits of a seed above 2^53, so that stays text, which the server takes too.
const parse = (text) => JSON.parse(text.replace(/("seed": ?)(\d{16,})(?=[\s,}])/g, '$1"$2"'));
const json = (response) => response.text().then(parse).catch(noAnswer);
export const get = (address, query) => request("GET", address, { query }).then(json);
export const post = (address, body) => request("POST", address, { body }).then(json);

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
        : reject(new ApiError(transfer.status, transfer.response));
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
 * Resolves after the first call. Later calls ride through a restart of the server.
 */
export async function poll(signal, seconds, update) {
  const offline = document.getElementById("offline");
  const again = () => setTimeout(tick, 1000 * seconds);
  async function tick() {
    if (signal.aborted) return;
    try {
      const more = document.hidden || (await update());
      offline.hidden = true;
      if (more !== false) again();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 404) return dispatchEvent(new HashChangeEvent("hashchange"));
      offline.hidden = error.status > 0 && error.status < 500;
      again();
    }
  }
  if ((await update()) !== false) again();
}
