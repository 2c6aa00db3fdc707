// The state of the Groups screen. Groups are only ever appended, so that none moves while it is being edited.

import { fetchJson, getDataVersion, registerLoader } from "./client.js";
import { formatPhotoCount } from "./format.js";
import { EMPTY_LABEL, resolveTypedName } from "./names.js";
import { addCommandListener, buildRowLabel, saveAction } from "./outbox.js";
import { addStateListener, setState, state, updateSlice } from "./store.js";

// Few groups are open at a time, because each decision changes which ones are worth naming next.
const OPEN_GROUP_COUNT = 3;

/**
 * @typedef {Object} Group
 * @property {number} key
 * @property {Object[]} rows
 * @property {string[]} droppedIds The rows that are not to be named.
 * @property {?string} text The typed name, or null before any input.
 * @property {boolean} isSkipped
 * @property {?{id: string, label: string}} decision
 * @property {boolean} isUndone Whether `decision` has been undone.
 */

setState({ groups: { items: [], isExhausted: false, focusRequest: null, visitCount: 0 } });

let lastGroupKey = 0;
let previousScreen = "";

/** Return whether `group` still awaits a decision. */
export const isGroupOpen = (group) => !group.isSkipped && (!group.decision || group.isUndone);

/** Return the rows of `group` that have not been dropped. */
export const listKeptRows = (group) => group.rows.filter(({ id }) => !group.droppedIds.includes(id));

/** Return the species that the model gives to most of the group's kept rows, or undefined. */
export function getSuggestedName(group) {
  const names = listKeptRows(group).map((row) => (row.status === "named" ? row.outcome : row.suggestion));
  return names.find((name) => name && 2 * names.filter((other) => other === name).length > names.length);
}

const findGroup = (key) => state.groups.items.find((group) => group.key === key);

/** Move the focus to the name field of the group `key`, scrolling to it if `shouldScroll`. */
export const focusGroup = (key, shouldScroll) => updateSlice("groups", { focusRequest: { key, shouldScroll } });

/** Merge `changes` into the group `key`. */
export function updateGroup(key, changes) {
  updateSlice("groups", { items: state.groups.items.map((group) => (group.key === key ? { ...group, ...changes } : group)) });
}

/** Drop the row `rowId` from `group`, or put it back. */
export function toggleMember({ key, droppedIds }, rowId) {
  updateGroup(key, { droppedIds: droppedIds.includes(rowId) ? droppedIds.filter((id) => id !== rowId) : [...droppedIds, rowId] });
}

/** Close the group `key` with `changes`, and move the focus to the next open one. */
export function closeGroup(key, changes) {
  updateGroup(key, changes);
  const openGroups = state.groups.items.filter(isGroupOpen);
  const nextGroup = openGroups.find((group) => group.key > key) ?? openGroups[0];
  if (nextGroup) focusGroup(nextGroup.key, true);
}

/** Give `label` to the kept rows of the group `key`. `isTyped` allows it to be a new species. */
export function labelGroup(key, label, isTyped = false) {
  const group = findGroup(key);
  const rows = group && isGroupOpen(group) ? listKeptRows(group) : [];
  if (!rows.length) return;
  const id = saveAction({
    description: `${formatPhotoCount(rows)} ${label === EMPTY_LABEL ? "marked as empty" : `named ${label}`}`,
    labels: rows.map((row) => buildRowLabel(row, label)),
    is_group: true,
    typed_names: isTyped ? [label] : [],
  });
  closeGroup(key, { decision: { id, label }, isUndone: false });
}

/** Label the group `key` with the typed `text`, after any question about it. */
export async function submitGroupName(key, text) {
  const label = await resolveTypedName(text);
  if (label) labelGroup(key, label, true);
}

async function loadGroups() {
  const { invalidationCount, groups: { items: initialItems, visitCount } } = state;
  const count = OPEN_GROUP_COUNT + initialItems.filter((group) => isGroupOpen(group) || group.isSkipped).length;
  const clusters = await fetchJson("groups", { count });
  if (invalidationCount !== state.invalidationCount || visitCount !== state.groups.visitCount) return false;
  const { items } = state.groups;
  // A dropped row may come back in another group, once its own has been named.
  const shownRows = items.flatMap((group) => (isGroupOpen(group) || group.isSkipped ? group.rows : listKeptRows(group)));
  const shownIds = new Set(shownRows.map(({ id }) => id));
  const openCount = items.filter(isGroupOpen).length;
  const newGroups = clusters
    .map((rows) => [rows, rows.filter(({ id }) => !shownIds.has(id))])
    .filter(([rows, newRows]) => 2 * newRows.length > rows.length)
    .slice(0, Math.max(OPEN_GROUP_COUNT - openCount, 0))
    .map(([, rows]) => ({ key: ++lastGroupKey, rows, droppedIds: [], text: null, isSkipped: false, decision: null }));
  updateSlice("groups", { items: [...items, ...newGroups], isExhausted: !newGroups.length });
  if (!openCount && newGroups.length) focusGroup(newGroups[0].key, true);
}

registerLoader("groups", () => {
  const { server, outbox, groups: { items, visitCount } } = state;
  const isFitted = !outbox.length && server.fitted_label_revision === server.label_revision;
  const closedCount = items.filter((group) => !isGroupOpen(group)).length;
  return isFitted && items.length - closedCount < OPEN_GROUP_COUNT && [getDataVersion(), closedCount, visitCount];
}, loadGroups);

addStateListener(() => {
  const { screen } = state.route;
  const hasLeft = previousScreen === "groups" && screen !== "groups";
  previousScreen = screen;
  if (!hasLeft) return;
  const items = state.groups.items.filter((group) => isGroupOpen(group) && (group.text || group.droppedIds.length));
  updateSlice("groups", { items, isExhausted: false, focusRequest: null, visitCount: state.groups.visitCount + 1 });
});

function updateDecidedGroup(actionId, changes) {
  const group = state.groups.items.find(({ decision }) => decision?.id === actionId);
  if (group) updateGroup(group.key, changes);
  return group;
}

addCommandListener("undo", ({ id }) => {
  const group = updateDecidedGroup(id, { isUndone: true, text: null });
  if (group) focusGroup(group.key, true);
});
addCommandListener("redo", ({ id }) => updateDecidedGroup(id, { isUndone: false }));
addCommandListener("refused", ({ id }) => updateDecidedGroup(id, { decision: null, isSkipped: true }));

// Another tab may undo or redo a decision of this one.
addStateListener(() => {
  if (!state.server || state.outbox.length) return;
  const { undo, redo } = state.server.history;
  for (const { key, decision, isUndone } of state.groups.items) {
    if (decision && (isUndone ? undo : redo).some(({ id }) => id === decision.id)) updateGroup(key, { isUndone: !isUndone });
  }
});
