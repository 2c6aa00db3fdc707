// Everything that the page writes. A command stays queued in this tab, in order, until the server saves or rejects it.

import { ClientError, ConnectionError, fetchJson } from "./client.js";
import { setState, showToast, state, updateSlice } from "./store.js";

const RETRY_DELAY_MS = 500;
const BUSY_POLL_INTERVAL_MS = 250;
const IDLE_POLL_INTERVAL_MS = 1000;
const REFUSAL_PREFIXES = { action: "Not saved", form: "Not saved", undo: "Not undone", redo: "Not redone" };

/** Emits "undo" and "redo" when one is queued, and "saved" and "refused" with a command's result. */
const commandEvents = new EventTarget();
let completedCommandCount = 0;
let isFlushing = false;

const emitEvent = (name, detail) => commandEvents.dispatchEvent(new CustomEvent(name, { detail }));
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const getStorageKey = () => `fieldshot outbox ${state.project.id}`;

/** Call `listener` with the detail of each event `name`: a history entry, and for "saved" the changed `rows` too. */
export const addCommandListener = (name, listener) => commandEvents.addEventListener(name, (event) => listener(event.detail));

/** Return whether the server is still refitting the classifier or updating predictions. */
export const isUpdating = () => !state.server.is_up_to_date || state.server.fitted_label_revision !== state.server.label_revision;

/** Return whether an undo or a redo is queued, so that a response would describe an outdated state. */
export const hasPendingUndo = () => state.outbox.some(({ kind }) => kind === "undo" || kind === "redo");

// The outbox is kept in session storage, so that no decision is lost by a reload while the server is stopped.
function setOutbox(outbox) {
  setState({ outbox });
  sessionStorage.setItem(getStorageKey(), JSON.stringify(outbox));
}

async function flushOutbox() {
  if (isFlushing) return;
  isFlushing = true;
  while (state.outbox.length) {
    const { kind, path, body, entry } = state.outbox[0];
    try {
      const response = await fetchJson(path, {}, body);
      if (response) updateSlice("server", { history: response.history, label_revision: response.label_revision });
      emitEvent("saved", { ...entry, rows: response?.rows ?? [] });
    } catch (error) {
      if (!(error instanceof ClientError)) {
        if (!(error instanceof ConnectionError)) showToast(`Not saved yet. ${error.message}`);
        await sleep(RETRY_DELAY_MS);
        continue;
      }
      const refusal = `${REFUSAL_PREFIXES[kind]}: ${entry.description}. ${error.message}`;
      setState({ refusal, invalidationCount: state.invalidationCount + 1 });
      emitEvent("refused", entry);
    }
    completedCommandCount += 1;
    setOutbox(state.outbox.slice(1));
  }
  isFlushing = false;
  emitEvent("flushed");
}

/** Queue a POST of `command.body` to `command.path`. `kind` is a key of REFUSAL_PREFIXES, and `entry` describes it. */
export function enqueueCommand(command) {
  setOutbox([...state.outbox, command]);
  flushOutbox();
}

/** Queue a decision, given as the server's `Action` without its id, and return the id. */
export function saveAction(action) {
  const entry = { id: crypto.randomUUID(), description: action.description, context: action.context ?? null };
  enqueueCommand({ kind: "action", path: "actions", body: { ...action, id: entry.id }, entry });
  return entry.id;
}

/** Build the server's `RowLabel` that gives `label` to `row` as it is displayed. */
export const buildRowLabel = (row, label) => ({ id: row.id, revision: row.revision, label });

/** Return the server's `undo` and `redo` stacks as they will be once the outbox has been saved. */
export function getHistory() {
  let { undo, redo } = state.server.history;
  for (const { kind, entry } of state.outbox) {
    // A poll may already reflect the first command.
    const isOnUndoStack = undo.some(({ id }) => id === entry.id);
    if (kind === "action" && !isOnUndoStack) [undo, redo] = [[entry, ...undo], []];
    if (kind === "redo" && !isOnUndoStack) [undo, redo] = [[entry, ...undo], redo.slice(1)];
    if (kind === "undo" && undo[0]?.id === entry.id) [undo, redo] = [undo.slice(1), [entry, ...redo]];
  }
  return { undo, redo };
}

/** Undo or redo one decision, for a `kind` of "undo" or "redo". */
export function stepHistory(kind) {
  const [entry] = getHistory()[kind];
  if (!entry) return showToast(`There is nothing to ${kind}.`);
  enqueueCommand({ kind, path: `actions/${entry.id}/${kind}`, body: {}, entry });
  setState({ invalidationCount: state.invalidationCount + 1 });
  showToast(`${kind === "undo" ? "Undo" : "Redo"}: ${entry.description}`);
  emitEvent(kind, entry);
}

/** Send the stored outbox, and keep `state.server` up to date indefinitely. */
export async function synchronizeProject() {
  setOutbox(JSON.parse(sessionStorage.getItem(getStorageKey()) ?? "[]"));
  flushOutbox();
  let wakeUp = () => {};
  addCommandListener("flushed", () => wakeUp());
  for (;;) {
    const initialCommandCount = completedCommandCount;
    try {
      const server = await fetchJson("state");
      // This response may be older than that of the command.
      if (completedCommandCount !== initialCommandCount) continue;
      setState({ server, connection: "online", imageAttempt: state.imageAttempt + (state.connection !== "online") });
    } catch (error) {
      if (!(error instanceof ConnectionError)) showToast(error.message);
    }
    const isBusy = state.server && state.connection === "online" && !state.server.error && isUpdating();
    await Promise.race([
      sleep(isBusy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS),
      new Promise((resolve) => { wakeUp = resolve; }),
    ]);
  }
}
