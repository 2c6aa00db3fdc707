// HTTP requests, and loaders that keep a slice of the state in step with the server.

import { formatSentence } from "./format.js";
import { addStateListener, setState, showToast, state } from "./store.js";

const ACCESS_KEY_STORAGE_KEY = "fieldshot access key";

const busyLoaders = new Set();

/** The server rejected the request with a 4xx status, so a retry would fail too. */
export class ClientError extends Error {}

/** The server cannot be reached, or has another project open. `state.connection` says which. */
export class ConnectionError extends Error {}

/** Return the URL of `path` in this page's project. The server refuses it while another project is open. */
export const getProjectUrl = (path) => `projects/${state.project.id}/${path}`;

/** Move the access key from the page's URL to the storage that all tabs share, so that they survive a restart. */
export function storeAccessKey() {
  const key = new URLSearchParams(location.search).get("key");
  if (!key) return;
  localStorage.setItem(ACCESS_KEY_STORAGE_KEY, key);
  history.replaceState(null, "", location.pathname + location.hash);
}

function failConnection(connection) {
  setState({ connection });
  throw new ConnectionError(connection === "closed" ? "This project is no longer open." : "fieldshot is not running.");
}

/**
 * Send a request to the server, and throw unless it succeeds.
 * @param {string} path The route, relative to the project's `api/`, or to the root if it starts with a slash.
 * @param {Object} parameters The query. An array repeats its parameter, and "" and null are omitted.
 * @param {Object} [body] The JSON body of a POST request. Without it, the method is GET.
 * @returns {Promise<Response>}
 */
export async function sendRequest(path, parameters = {}, body = undefined) {
  const query = new URLSearchParams(Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value !== "" && value != null).map((value) => [name, value])));
  const url = path.startsWith("/") ? path : getProjectUrl(`api/${path}`);
  const headers = { "Content-Type": "application/json", "X-Access-Key": localStorage.getItem(ACCESS_KEY_STORAGE_KEY) ?? "" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`${url}?${query}`, options).catch(() => failConnection("offline"));
  if (response.ok) return response;
  if (response.status === 410) failConnection("closed");
  if (response.status >= 500 && response.status !== 503) throw new Error("The server has failed. Its log says why.");
  const { detail } = await response.json();
  const message = formatSentence(Array.isArray(detail) ? `${detail[0].loc.at(-1)}: ${detail[0].msg}` : detail);
  throw response.status === 503 ? new Error(message) : new ClientError(message);
}

/** Send a request as `sendRequest` does, and return the parsed JSON of the response. */
export async function fetchJson(path, parameters, body) {
  const response = await sendRequest(path, parameters, body);
  return response.json().catch(() => failConnection("offline"));
}

/** Return whether any screen is waiting for a response. */
export const isAnyLoaderBusy = () => busyLoaders.size > 0;

/** Return a value that changes whenever the project's predictions or labels may have. */
export const getDataVersion = () => `${state.server.version} ${state.server.label_revision}`;

/**
 * Call `load` whenever the value of `getKey` has changed, with at most one call in progress.
 * @param {string} screen The screen that must be displayed.
 * @param {() => *} getKey Returns a JSON value, or a falsy one to postpone loading.
 * @param {() => Promise<?boolean>} load Resolves to false if it has discarded its response.
 */
export function registerLoader(screen, getKey, load) {
  let loadedKey = null;

  async function synchronize() {
    if (busyLoaders.has(load) || !state.server || state.connection !== "online" || state.route.screen !== screen) return;
    const keyValue = getKey();
    const key = JSON.stringify(keyValue);
    if (!keyValue || key === loadedKey) return;
    busyLoaders.add(load);
    try {
      loadedKey = (await load()) === false ? null : key;
    } catch (error) {
      loadedKey = error instanceof ConnectionError ? null : key;
      if (loadedKey) showToast(error.message);
    }
    busyLoaders.delete(load);
    synchronize();
  }

  addStateListener(synchronize);
}
