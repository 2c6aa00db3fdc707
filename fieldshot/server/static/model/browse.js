// The state of the Browse screen. The grid follows the project, except while the user is working in it.

import { openBurst } from "./check.js";
import { fetchJson, getDataVersion, registerLoader } from "./client.js";
import { BLANK_DRAFT } from "./draft.js";
import { formatCount, formatPhotoCount } from "./format.js";
import { EMPTY_LABEL, UNKNOWN_LABEL, UNREADABLE_LABEL, resolveTypedName } from "./names.js";
import { addCommandListener, buildRowLabel, isUpdating, saveAction } from "./outbox.js";
import { addStateListener, navigateTo, openDialog, setState, showToast, state, updateSlice } from "./store.js";

const DEFAULT_QUERY = {
  outcome: "", station: "", start: "", end: "", confidence: "", verified: "", order: "doubt", offset: 0, similar_to: null,
};

setState({
  browse: {
    query: DEFAULT_QUERY,
    reloadCount: 0,
    page: null, // `tiles` and `total`, with the `requestKey` and the `dataVersion` that they were loaded for
    selectedIndices: [],
    anchorIndex: 0, // where a Shift+click range starts
    savingActionIds: {}, // by row id
    tileSize: 170,
    text: "",
    renameText: "",
  },
});

let previousRoute = null;

export const updateBrowse = (changes) => updateSlice("browse", changes);

/** Change the filters, and go to the first page unless `changes` has an `offset`. */
export const updateQuery = (changes) => updateBrowse({ query: { ...state.browse.query, offset: 0, ...changes }, renameText: "" });

/** Load the grid again, even if the user is working in it. */
export const reloadTiles = () => updateBrowse({ reloadCount: state.browse.reloadCount + 1 });

const getRequestKey = () => JSON.stringify([state.browse.query, state.browse.reloadCount, state.invalidationCount]);

/** Return whether the grid is about to be replaced, so that its tiles must not be used. */
export const isPageObsolete = () => state.browse.page?.requestKey !== getRequestKey();

/** Return whether the project has changed since the grid was loaded. */
export const isPageOutdated = () => state.browse.page?.dataVersion !== getDataVersion();

/** Return whether a decision on `tile` is waiting for the server. */
export const isTileSaving = (tile) => tile.rows.some(({ id }) => id in state.browse.savingActionIds);

const isUserInGrid = () =>
  state.browse.selectedIndices.length > 0 || state.dialog || document.querySelector(".grid .tile:hover, .grid :focus-visible");

export const listSelectedTiles = () =>
  (isPageObsolete() ? [] : state.browse.selectedIndices.map((index) => state.browse.page.tiles[index]));

/** Select the tiles at `indices`, except those that are being saved. */
export function setSelection(indices) {
  updateBrowse({ selectedIndices: [...new Set(indices)].filter((index) => !isTileSaving(state.browse.page.tiles[index])) });
}

/** Toggle the tile at `index`. With `isRange`, add all tiles from the last toggled one. */
export function toggleTile(index, isRange) {
  const { selectedIndices, anchorIndex, page } = state.browse;
  const range = [...page.tiles.keys()].slice(Math.min(anchorIndex, index), Math.max(anchorIndex, index) + 1);
  if (isRange) setSelection([...selectedIndices, ...range]);
  else if (selectedIndices.includes(index)) setSelection(selectedIndices.filter((other) => other !== index));
  else setSelection([...selectedIndices, index]);
  updateBrowse({ anchorIndex: index });
}

/** Return the label that accepting gives to `row`, or null if it has none. */
export const getAcceptedLabel = (row) =>
  (row.status === "error" || (row.status === "unknown" && !row.verified) ? row.suggestion : row.outcome);

/** Give `label` to the selected tiles, or without `label`, accept what they display. */
export function labelSelection(label, isTyped = false) {
  const getLabel = (tile) => label ?? getAcceptedLabel(tile.representative);
  const tiles = listSelectedTiles().filter(getLabel);
  const unnamedIndices = state.browse.selectedIndices.filter((index) => !getLabel(state.browse.page.tiles[index]));
  if (unnamedIndices.length) showToast(`There is no species to accept for ${formatCount(unnamedIndices.length, "burst")}. Type a name.`);
  if (!tiles.length) return;
  const rows = tiles.flatMap((tile) => tile.rows);
  const actionId = saveAction({
    description: `${formatPhotoCount(rows)} ${label ? `named ${label}` : "accepted"}`,
    labels: tiles.flatMap((tile) => tile.rows.map((row) => buildRowLabel(row, getLabel(tile)))),
    typed_names: isTyped ? [label] : [],
  });
  const savingActionIds = { ...state.browse.savingActionIds, ...Object.fromEntries(rows.map(({ id }) => [id, actionId])) };
  updateBrowse({ savingActionIds, selectedIndices: unnamedIndices, text: "" });
}

/** Label the selected tiles with the typed `text`, after any question about it. */
export async function submitSelectionName(text) {
  const label = await resolveTypedName(text);
  if (label) labelSelection(label, true);
}

/** Rename the species `oldName` to the typed `text`, after a confirmation if that merges two species. */
export async function submitRename(oldName, text) {
  const newName = await resolveTypedName(text, oldName);
  if (!newName) return;
  const isMerge = newName !== oldName && state.server.species.some(({ name }) => name === newName);
  const isConfirmed = !isMerge || await openDialog({
    kind: "question",
    title: `Merge ${oldName} into ${newName}?`,
    text: `Every photo of ${oldName} will be named ${newName}. Undo separates them again.`,
    choices: [{ text: "Merge", value: true }],
  });
  if (!isConfirmed) return;
  saveAction({
    description: `${oldName} ${isMerge ? "merged into" : "renamed"} ${newName}`,
    rename: { old: oldName, new: newName },
    context: { oldName, newName },
  });
  updateQuery({ outcome: newName });
}

/** Open the rows of `tile` on the Check screen, which returns here afterwards. */
export function openTile({ representative, rows }) {
  const draft = { ...BLANK_DRAFT, scopeIds: rows.map(({ id }) => id) };
  openBurst({ mediaId: representative.media_id, rowId: representative.id, box: representative.box, draft, returnScreen: "browse" });
  updateBrowse({ selectedIndices: [] });
  navigateTo("check");
}

async function loadTiles() {
  const [requestKey, dataVersion] = [getRequestKey(), getDataVersion()];
  const { confidence, ...query } = state.browse.query;
  const [minConfidence, maxConfidence] = confidence.split("-");
  const labelRevision = state.server.label_revision;
  const page = await fetchJson("tiles", { ...query, min_confidence: minConfidence, max_confidence: maxConfidence });
  const hasDecided = state.outbox.length || labelRevision !== state.server.label_revision;
  if (requestKey !== getRequestKey() || hasDecided || (!isPageObsolete() && isUserInGrid())) return false;
  // A missed animal may be in any frame of an empty burst, and anywhere in it.
  const tiles = page.tiles.map((tile) => ({ ...tile, isWhole: tile.representative.status === "empty" }));
  if (!tiles.length && query.offset) updateQuery({ offset: Math.max(query.offset - page.page_size, 0) });
  else updateBrowse({ page: { ...page, tiles, requestKey, dataVersion }, selectedIndices: [], anchorIndex: 0 });
}

registerLoader("browse", () => {
  const { ingest_total: ingestTotal, error } = state.server;
  const canFollow = !isUserInGrid() && (ingestTotal || error || !isUpdating());
  return !state.outbox.length && (isPageObsolete() || canFollow) && [getRequestKey(), getDataVersion()];
}, loadTiles);

addStateListener(() => {
  if (state.route === previousRoute) return;
  previousRoute = state.route;
  const outcome = { empty: EMPTY_LABEL, unreadable: UNREADABLE_LABEL, unknown: UNKNOWN_LABEL }[state.route.argument];
  if (state.route.screen === "browse" && outcome) updateQuery({ ...DEFAULT_QUERY, outcome });
});

/** Replace the grid's rows by the saved `rows`, in place, and release the tiles of the action `id`. */
function applySavedRows({ id, rows = [] }) {
  const { page, savingActionIds, selectedIndices } = state.browse;
  if (!page) return;
  const savedRows = new Map(rows.map((row) => [row.id, row]));
  const updateRow = (row) => savedRows.get(row.id) ?? row;
  const updateTile = (tile, index) => (selectedIndices.includes(index)
    ? tile
    : { ...tile, representative: updateRow(tile.representative), rows: tile.rows.map(updateRow) });
  updateBrowse({
    page: { ...page, tiles: page.tiles.map(updateTile) },
    savingActionIds: Object.fromEntries(Object.entries(savingActionIds).filter(([, actionId]) => actionId !== id)),
  });
}

addCommandListener("saved", applySavedRows);
addCommandListener("refused", applySavedRows);
addCommandListener("undo", ({ context }) => context?.newName === state.browse.query.outcome && updateQuery({ outcome: context.oldName }));
addCommandListener("redo", ({ context }) => context?.oldName === state.browse.query.outcome && updateQuery({ outcome: context.newName }));
