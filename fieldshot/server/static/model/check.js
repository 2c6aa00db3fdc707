// The state of the Check screen. The next bursts are prefetched, so that no key press waits for the server.

import { fetchJson, getDataVersion, getProjectUrl, registerLoader } from "./client.js";
import {
  BLANK_DRAFT, applyBurstLabel, buildBurstLabels, editRows, getCurrentRow, isRowEmpty, listAnimals, listSuggestedLabels, nameRows,
} from "./draft.js";
import { formatPhotoCount } from "./format.js";
import { EMPTY_LABEL, UNKNOWN_LABEL, resolveTypedName } from "./names.js";
import { addCommandListener, hasPendingUndo, saveAction } from "./outbox.js";
import { addStateListener, navigateTo, setState, showToast, state, updateSlice } from "./store.js";

// A key is ignored for this long after a refresh has changed its meaning, as the user saw the previous one.
const KEY_LOCKOUT_MS = 400;
const MAX_SKIPPED_BURSTS = 400;
const MAX_SNAPSHOTS = 100;
const DECISION_KEYS = [..."0123456789", "Enter"];
// The part of the slice that belongs to the displayed burst.
const BURST_DEFAULTS = {
  draft: BLANK_DRAFT,
  isPinned: false, // whether the user has opened or edited it, so that it must not be refreshed
  isSampled: true, // false if it was opened explicitly, and so cannot be a spot check
  nameTarget: null, // "frame" if the next name is for the displayed frame only, or "species" if it adds a species to it
  selectedIndex: null, // of the displayed frame's animal that the next name is for
  returnScreen: null,
  text: "",
  zoom: 1,
  zoomOrigin: null,
};

setState({
  check: {
    ...BURST_DEFAULTS,
    queue: [], // the displayed burst, followed by the prefetched ones
    isExhausted: false,
    isSpotCheck: false,
    opening: null, // the arguments of `openBurst` while its burst is loading
    skippedIds: [],
    advanceCount: 0,
    blurCount: 0, // incremented to take the focus from the species field
    brightness: 1,
    isEditingBoxes: false,
  },
});

const snapshots = new Map(); // each decision's burst as it was displayed, by action id
let departedIds = []; // the bursts that have left the queue since the last request for it
let keyChangeTimes = {};
let previousRoute = null;

export const updateCheck = (changes) => updateSlice("check", changes);

/** Return the displayed burst, or undefined if there is none. */
export const getBurst = () => (state.check.opening ? undefined : state.check.queue[0]);

/** Return whether the meaning of `key` has only just changed. */
export const isKeyLocked = (key) => performance.now() - keyChangeTimes[key] < KEY_LOCKOUT_MS;

/** Return the displayed row of the displayed burst. */
export const getDisplayedRow = () => getCurrentRow(getBurst(), state.check.draft);
const omitBurst = (bursts, burstId) => bursts.filter((burst) => burst.burst_id !== burstId);

export const setDraft = (draft) => updateCheck({ draft, isPinned: true });

export function showRow(row) {
  setDraft({ ...state.check.draft, rowId: row.id });
  updateCheck({ selectedIndex: null });
}

/** Set `nameTarget` to `target`, or clear it if it has that value. */
export function toggleNameTarget(target) {
  updateCheck({ nameTarget: state.check.nameTarget === target ? null : target, selectedIndex: null, isPinned: true });
}

/** Show the row `step` positions after the displayed one, wrapping around. */
export function stepRow(step) {
  const { rows } = getBurst();
  showRow(rows.at((rows.indexOf(getDisplayedRow()) + step) % rows.length));
}

/** Toggle whether the displayed row is empty. With `isRange`, copy the anchor row's mark to all rows up to it. */
export function toggleEmpty(isRange) {
  const { draft } = state.check;
  const { rows } = getBurst();
  const row = getDisplayedRow();
  const anchor = isRange && rows.find(({ id }) => id === draft.anchorId);
  const indices = [row, anchor || row].map((endRow) => rows.indexOf(endRow));
  const isEmpty = anchor ? isRowEmpty(anchor, draft) : !isRowEmpty(row, draft);
  setDraft({ ...editRows(draft, rows.slice(Math.min(...indices), Math.max(...indices) + 1), { isEmpty }), anchorId: row.id });
  updateCheck({ selectedIndex: null });
}

/** Cancel a selection, or else drop the unsaved edits, or else return to the screen that the burst was opened from. */
export function discardDraft() {
  const { draft, returnScreen, selectedIndex, nameTarget } = state.check;
  if (selectedIndex !== null || nameTarget === "species") return updateCheck({ selectedIndex: null, nameTarget: null });
  if (returnScreen && !Object.keys(draft.edits).length) return navigateTo(returnScreen);
  updateCheck({ draft: { ...BLANK_DRAFT, scopeIds: draft.scopeIds }, nameTarget: null, text: "", zoom: 1 });
}

function removeBurst(burstId) {
  const { queue, advanceCount } = state.check;
  departedIds.push(burstId);
  keyChangeTimes = {};
  updateCheck({
    ...(queue[0]?.burst_id === burstId && BURST_DEFAULTS),
    queue: omitBurst(queue, burstId), isExhausted: false, advanceCount: advanceCount + 1,
  });
}

function advanceQueue() {
  const { returnScreen } = state.check;
  removeBurst(getBurst().burst_id);
  if (returnScreen) navigateTo(returnScreen);
}

/** Return the draft with `label` for the displayed frame, its selected box or an added animal. */
function nameFramePart(label) {
  const { draft, nameTarget, selectedIndex } = state.check;
  const row = getDisplayedRow();
  if (nameTarget === "frame") return nameRows(draft, [row], label);
  const newAnimal = { label, box: null, count: 1 };
  const oldAnimals = listAnimals(row, draft);
  const animals = (nameTarget ? [...oldAnimals, newAnimal] : oldAnimals.with(selectedIndex, { ...oldAnimals[selectedIndex], label }))
    .filter((animal) => animal.label !== EMPTY_LABEL);
  if (!animals.length) return nameRows(draft, [row], EMPTY_LABEL);
  return editRows(draft, [row], { animals, isEmpty: false, isNamed: true, ...(!nameTarget && { hasEditedBoxes: true }) });
}

/** Save the burst with `label`, or without it with the displayed labels, and show the next one. */
export function labelBurst(label, isTyped = false) {
  const burst = getBurst();
  const { draft, nameTarget, selectedIndex, isSpotCheck, isSampled } = state.check;
  const typedNames = isTyped ? [...draft.typedNames, label] : draft.typedNames;
  if (label && (nameTarget || selectedIndex !== null)) {
    setDraft({ ...nameFramePart(label), typedNames });
    return updateCheck({ nameTarget: null, selectedIndex: null, text: "" });
  }
  const finalDraft = label ? applyBurstLabel(burst, draft, label) : draft;
  const labels = buildBurstLabels(burst, finalDraft);
  const names = listSuggestedLabels(burst, finalDraft);
  if (!names) return document.querySelector(".check .species-field input").focus();
  const { media_id: mediaId, id: rowId } = burst.rows[burst.representative_index];
  const labelledRows = burst.rows.filter((row) => labels.some(({ id }) => id === row.id));
  const actionId = saveAction({
    description: `${formatPhotoCount(labelledRows)} named ${names.slice(0, 3).join(" and ")}`,
    labels,
    typed_names: typedNames,
    is_spot_check: isSpotCheck && isSampled,
    context: { burstId: burst.burst_id, mediaId, rowId, draft, isSampled: isSpotCheck && isSampled },
  });
  snapshots.set(actionId, burst);
  if (snapshots.size > MAX_SNAPSHOTS) snapshots.delete(snapshots.keys().next().value);
  advanceQueue();
}

/** Label the burst with the typed `text`, after any question about it. */
export async function submitBurstName(text) {
  const burst = getBurst();
  const label = await resolveTypedName(text);
  if (!label || burst !== getBurst()) return;
  updateCheck({ blurCount: state.check.blurCount + 1 });
  labelBurst(label, true);
}

/** Leave the burst unlabelled, unless it is a spot check. */
export function skipBurst() {
  const { isSpotCheck, isSampled, skippedIds } = state.check;
  if (isSpotCheck && isSampled) {
    return showToast(`Skipping would bias the spot check. If the animal cannot be named, type ${UNKNOWN_LABEL}.`);
  }
  updateCheck({ skippedIds: [...skippedIds, getBurst().burst_id].slice(-MAX_SKIPPED_BURSTS) });
  advanceQueue();
}

/** Load and show the burst of `opening.mediaId`, represented by `rowId`. Its other fields override BURST_DEFAULTS. */
export const openBurst = (opening) => updateCheck({ opening });

function pinBurst(burst, { draft = BLANK_DRAFT, isSampled = false, returnScreen = null, box }) {
  keyChangeTimes = {};
  // A tile may stand for one of the photo's rows, and a name is then for that row's box.
  const { merged_ids: mergedIds, animals } = getCurrentRow(burst, draft);
  const index = box && mergedIds.length ? animals.findIndex((animal) => String(animal.box) === String(box)) : -1;
  const selectedIndex = index < 0 ? null : index;
  const queue = [burst, ...omitBurst(state.check.queue, burst.burst_id)];
  updateCheck({ ...BURST_DEFAULTS, queue, draft, isSampled, returnScreen, selectedIndex, isPinned: true, opening: null });
}

function clearQueue() {
  updateCheck({ ...BURST_DEFAULTS, queue: [], isExhausted: false, opening: null, advanceCount: state.check.advanceCount + 1 });
}

/** Return a string that changes whenever pressing `key` on `burst` would save a different decision. */
function serializeKeyAction(burst, key) {
  const effect = key === "Enter" ? buildBurstLabels(burst, BLANK_DRAFT) : burst.candidates[key - 1]?.name;
  return JSON.stringify([burst.burst_id, effect]);
}

function prefetchImages({ rows, representative_index: index, candidates }) {
  const exampleUrls = candidates.flatMap((candidate) => candidate.example_urls);
  for (const url of [rows[index].image_url, rows[index].crop_url, ...exampleUrls]) new Image().src = getProjectUrl(url);
}

async function loadQueue() {
  const { check: { queue, skippedIds, isSpotCheck }, invalidationCount, outbox, route } = state;
  departedIds = outbox.map(({ entry }) => entry.context?.burstId).filter(Boolean);
  // A spot check draws from all unverified bursts, and keeps each that it has drawn.
  const exclude = [...(isSpotCheck ? [] : skippedIds), ...departedIds].slice(-MAX_SKIPPED_BURSTS - 100);
  const keep = queue.slice(0, isSpotCheck ? undefined : 2).map((burst) => burst.burst_id);
  const response = await fetchJson("queue", { keep, exclude, spot_check: isSpotCheck });
  if (invalidationCount !== state.invalidationCount || route !== state.route) return false;
  let bursts = response.filter((burst) => !departedIds.includes(burst.burst_id));
  const [displayed] = state.check.queue;
  if (displayed) {
    // Keys may have advanced the queue past the bursts that were requested.
    const isKept = state.check.isPinned || !keep.includes(displayed.burst_id);
    const first = isKept ? displayed : bursts.find((burst) => burst.burst_id === displayed.burst_id);
    if (first) bursts = [first, ...omitBurst(bursts, displayed.burst_id)];
    for (const key of bursts.length ? DECISION_KEYS : []) {
      if (serializeKeyAction(displayed, key) !== serializeKeyAction(bursts[0], key)) keyChangeTimes[key] = performance.now();
    }
  }
  updateCheck({ queue: bursts, isExhausted: !response.length && !departedIds.length });
  bursts.slice(1, 3).forEach(prefetchImages);
}

async function loadOpenedBurst() {
  const { opening } = state.check;
  try {
    const burst = await fetchJson(`bursts/${opening.mediaId}`, { row: opening.rowId });
    if (opening === state.check.opening) pinBurst(burst, opening);
  } catch (error) {
    if (state.connection === "online") updateCheck({ opening: null });
    throw error;
  }
  // The same burst may be opened again.
  return false;
}

registerLoader("check", () => {
  const { advanceCount, skippedIds, queue } = state.check;
  return !hasPendingUndo()
    && [getDataVersion(), state.invalidationCount, advanceCount, skippedIds.length, !queue.length && state.outbox.length];
}, loadQueue);
registerLoader("check", () => !state.outbox.length && state.check.opening, loadOpenedBurst);

addStateListener(() => {
  const { route } = state;
  if (route === previousRoute) return;
  previousRoute = route;
  if (route.screen !== "check") return;
  const { opening, isPinned, isSampled } = state.check;
  const isSpotCheck = route.argument === "random";
  // Edits survive a visit to another screen. Otherwise the queue may be outdated.
  if (!(isPinned && isSampled) || isSpotCheck !== state.check.isSpotCheck) clearQueue();
  updateCheck({ isSpotCheck, opening: Number(route.argument) ? { mediaId: route.argument } : opening });
});

addCommandListener("undo", ({ id, context }) => {
  if (state.route.screen !== "check" || !context?.burstId) clearQueue();
  else if (snapshots.has(id)) pinBurst(snapshots.get(id), context);
  else openBurst(context);
});

addCommandListener("redo", ({ context }) => {
  if (context?.burstId && !state.check.opening) removeBurst(context.burstId);
  else clearQueue();
});
