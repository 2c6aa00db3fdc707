// The page's only state. It is immutable: the modules in this directory replace it, and the components render it.

const TOAST_BASE_MS = 2500;
const TOAST_MS_PER_CHARACTER = 50;

/** The current state. Each screen's module adds its own slice with `setState`. */
export let state = {
  route: { screen: "", argument: "" },
  project: undefined, // null if no project is open; fixed for the lifetime of the page
  connection: "online", // "offline" without a server; "closed" if the server has another project open
  server: null, // the latest response of `api/state`
  outbox: [], // the commands that the server has not confirmed yet
  invalidationCount: 0, // of the undos, redos and refusals, after which displayed predictions must be reloaded
  refusal: "", // why the last rejected command was not saved
  missingPhoto: "", // the server's message for the last image that failed to load
  imageAttempt: 0,
  toast: "",
  dialog: null,
};

const listeners = new Set();
let isNotificationQueued = false;
let toastTimer;

/** Merge `changes` into the state. The listeners run in a microtask, and so before the next input event. */
export function setState(changes) {
  state = { ...state, ...changes };
  if (isNotificationQueued) return;
  isNotificationQueued = true;
  queueMicrotask(() => {
    isNotificationQueued = false;
    for (const listener of listeners) listener();
  });
}

/** Merge `changes` into the object `state[name]`. */
export const updateSlice = (name, changes) => setState({ [name]: { ...state[name], ...changes } });

/** Call `listener` after every change of the state. */
export const addStateListener = (listener) => listeners.add(listener);

/** Resolve once `predicate` returns true. */
export function waitUntil(predicate) {
  return new Promise((resolve) => {
    const listener = () => predicate() && listeners.delete(listener) && resolve();
    listeners.add(listener);
    listener();
  });
}

/** Show `text` at the bottom of the page, for a duration that grows with its length. */
export function showToast(text) {
  setState({ toast: text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setState({ toast: "" }), TOAST_BASE_MS + TOAST_MS_PER_CHARACTER * text.length);
}

/** Open a modal dialog, and resolve with the value that `closeDialog` is given. `dialog.kind` selects its component. */
export const openDialog = (dialog) => new Promise((resolve) => setState({ dialog: { ...dialog, resolve } }));

/** Close the open dialog with the result `value`. */
export function closeDialog(value) {
  state.dialog?.resolve(value);
  setState({ dialog: null });
}

/** Copy the URL fragment, in the form #screen or #screen/argument, into the state. */
export function readRoute() {
  const [screen, argument = ""] = location.hash.slice(1).split("/");
  if (screen !== state.route.screen || argument !== state.route.argument) setState({ route: { screen, argument } });
}

/** Go to the URL `fragment`, without waiting for the `hashchange` event. */
export function navigateTo(fragment) {
  document.activeElement?.blur();
  location.hash = fragment;
  readRoute();
}
