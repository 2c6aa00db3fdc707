// Pure functions of a burst and its draft, which holds the user's unsaved edits.

import { EMPTY_LABEL, UNKNOWN_LABEL } from "./names.js";
import { buildRowLabel } from "./outbox.js";

/**
 * @typedef {Object} Animal One box, or `count` animals without a box.
 * @property {?string} label Null while it has no name.
 * @property {?number[]} box
 * @property {number} count
 *
 * @typedef {Object} RowEdit
 * @property {boolean} [isEmpty]
 * @property {Animal[]} [animals] In place of the row's own.
 * @property {boolean} [isNamed] Whether the user has named it or its boxes, so that a name for the burst passes it over.
 * @property {boolean} [hasEditedBoxes] Whether each of its boxes has to be saved.
 *
 * @typedef {Object} Draft
 * @property {Object<string, RowEdit>} edits By row id.
 * @property {?string} rowId The displayed row, or null for the burst's representative.
 * @property {?string[]} scopeIds The rows that a decision applies to besides the edited ones, or null for all.
 * @property {?string} anchorId The row that was last marked as empty or not empty.
 * @property {string[]} typedNames The names that were typed for single frames or boxes.
 */

/** @type {Draft} */
export const BLANK_DRAFT = { edits: {}, rowId: null, scopeIds: null, anchorId: null, typedNames: [] };

const UNNAMED_ANIMAL = { label: null, box: null, count: 1 };

const getRepresentativeRow = (burst) => burst.rows[burst.representative_index];

/** Return the displayed row. */
export const getCurrentRow = (burst, draft) => burst.rows.find(({ id }) => id === draft.rowId) ?? getRepresentativeRow(burst);

/** Return whether `row` is marked as having no animal. */
export const isRowEmpty = (row, draft) => draft.edits[row.id]?.isEmpty ?? !row.animals.length;

/** Return whether a decision would label `row`. */
export const isRowInScope = (row, draft) =>
  row.id in draft.edits || (draft.scopeIds?.some((id) => id === row.id || row.merged_ids.includes(id)) ?? row.status !== "error");

/** Return the animals of `row`, without the names that `listNamedAnimals` infers. */
export function listAnimals(row, draft) {
  if (isRowEmpty(row, draft)) return [];
  const animals = draft.edits[row.id]?.animals ?? row.animals;
  return animals.length ? animals : [UNNAMED_ANIMAL];
}

/** Return the animals of `row` as accepting would save them. A label is null if a name has to be given first. */
export function listNamedAnimals(burst, row, draft) {
  const animals = listAnimals(row, draft);
  const representative = getRepresentativeRow(burst);
  const inferredLabel = animals.some(({ label }) => label)
    ? UNKNOWN_LABEL
    : representative.animals[0]?.label ?? row.suggestion ?? representative.suggestion;
  return animals.map((animal) => ({ ...animal, label: animal.label ?? inferredLabel }));
}

/** Return the total count of each label among `animals`, in order of appearance. */
export function countByLabel(animals) {
  const counts = new Map();
  for (const { label, count } of animals) counts.set(label, (counts.get(label) ?? 0) + count);
  return counts;
}

/** Return the number of animals that the entries `animals` stand for. */
export const countAnimals = (animals) => animals.reduce((sum, { count }) => sum + count, 0);

/** Return the distinct labels that accepting would give to the animals, the main one first, or null if one is unnamed. */
export function listSuggestedLabels(burst, draft) {
  const labels = [getRepresentativeRow(burst), ...burst.rows]
    .filter((row) => isRowInScope(row, draft))
    .flatMap((row) => listNamedAnimals(burst, row, draft).map(({ label }) => label));
  if (!labels.length) return [EMPTY_LABEL];
  return labels.every(Boolean) ? [...new Set(labels)] : null;
}

/** Return `draft` with `edit`, or with its result for each row if it is a function, merged into the edits of `rows`. */
export function editRows(draft, rows, edit) {
  const edits = rows.map((row) => [row.id, { ...draft.edits[row.id], ...(edit instanceof Function ? edit(row) : edit) }]);
  return { ...draft, edits: { ...draft.edits, ...Object.fromEntries(edits) } };
}

/** Return `draft` with `label` for every animal of `rows`, in place of any earlier name or empty mark. */
export function nameRows(draft, rows, label) {
  if (label === EMPTY_LABEL) return editRows(draft, rows, { isEmpty: true, isNamed: false });
  const occupiedDraft = editRows(draft, rows, { isEmpty: false, isNamed: true });
  return editRows(occupiedDraft, rows, (row) => ({ animals: listAnimals(row, occupiedDraft).map((animal) => ({ ...animal, label })) }));
}

/** Return `draft` after `label` was chosen for the whole burst. It always applies to at least one animal. */
export function applyBurstLabel(burst, draft, label) {
  const rows = burst.rows.filter((row) => isRowInScope(row, draft));
  const animalRows = rows.filter((row) => !isRowEmpty(row, draft));
  if (label === EMPTY_LABEL || !animalRows.length) return nameRows(draft, rows, label);
  const namedRows = animalRows.filter((row) => draft.edits[row.id]?.isNamed);
  const hasUnnamedAnimal = namedRows.some((row) => listAnimals(row, draft).some((animal) => !animal.label));
  if (namedRows.length === animalRows.length && !hasUnnamedAnimal) return nameRows(draft, animalRows, label);
  const fillNames = (row) => ({ animals: listAnimals(row, draft).map((animal) => ({ ...animal, label: animal.label ?? label })) });
  return nameRows(editRows(draft, namedRows, fillNames), animalRows.filter((row) => !namedRows.includes(row)), label);
}

/** Return the server's `RowLabel` for each row in scope, with the names and the counts that are displayed. */
export function buildBurstLabels(burst, draft) {
  return burst.rows.filter((row) => isRowInScope(row, draft)).map((row) => {
    const edit = draft.edits[row.id] ?? {};
    const animals = listNamedAnimals(burst, row, draft);
    const rowLabel = buildRowLabel(row, animals.length ? animals[0].label : EMPTY_LABEL);
    if (row.merged_ids.length || edit.hasEditedBoxes) return { ...rowLabel, animals };
    if (!animals.length) return rowLabel;
    const count = countAnimals(animals);
    // The photo keeps its one row, and the model's other boxes.
    const isMixed = [animals, row.animals].some((list) => countByLabel(list).size > 1);
    if (isMixed && edit.animals) {
      return { ...rowLabel, animals: animals.map((animal, index) => (index ? { ...animal, box: null } : animal)) };
    }
    return { ...rowLabel, count, box: edit.animals ? animals[0].box : undefined };
  });
}
