// Edits of the displayed frame's animals on the Check screen: their boxes, names and counts.

import { getBurst, getDisplayedRow, setDraft, updateCheck } from "./check.js";
import { editRows, listAnimals, listNamedAnimals } from "./draft.js";
import { state } from "./store.js";

const DEFAULT_BOX_SIDE = 0.05;

const listCurrentAnimals = () => listAnimals(getDisplayedRow(), state.check.draft);
const getArea = ([, , width, height]) => width * height;
const getMedian = (values) => values.toSorted((first, second) => first - second)[values.length >> 1];

function setAnimals(animals, edit = {}) {
  // Without animals the frame is empty, and Space brings back those of the model.
  const animalsEdit = animals.length ? { animals, isEmpty: false, ...edit } : { animals: undefined, isEmpty: true };
  setDraft(editRows(state.check.draft, [getDisplayedRow()], animalsEdit));
}

/** Return the index of the animal that the box keys act on: the selected one, or else the first. */
export const getActiveIndex = () => state.check.selectedIndex ?? 0;

/** Select the animal at `index`, or none for null. The next name then applies to it alone. */
export const selectAnimal = (index) => updateCheck({ selectedIndex: index, isPinned: true, nameTarget: null });

/** Select the box that is `step` positions after the selected one. */
export function stepSelection(step) {
  const indices = listCurrentAnimals().flatMap(({ box }, index) => (box ? [index] : []));
  const position = indices.indexOf(state.check.selectedIndex);
  selectAnimal(indices.at(position < 0 ? Math.min(step, 0) : (position + step) % indices.length) ?? null);
}

/** Give the active animal `box`. Any others that its entry counts stay without one. */
export function setActiveBox(box) {
  const animals = listCurrentAnimals();
  const index = getActiveIndex();
  const { label = null, count = 1 } = animals[index] ?? {};
  const entries = [{ label, box, count: 1 }, ...(count > 1 ? [{ label, box: null, count: count - 1 }] : [])];
  setAnimals(animals.toSpliced(index, 1, ...entries), index > 0 && { hasEditedBoxes: true });
}

/** Remove the animal at `index`. */
export function removeAnimal(index) {
  setAnimals(listCurrentAnimals().toSpliced(index, 1), { hasEditedBoxes: true });
  updateCheck({ selectedIndex: null });
}

/** Add an animal in `box`, of the species of the frame's last box. It replaces one of that species that had no box. */
export function addBox(box) {
  const animals = listCurrentAnimals();
  const label = (animals.findLast((animal) => animal.box) ?? animals[0])?.label ?? null;
  const unboxed = animals.find((animal) => !animal.box && animal.label === label);
  const others = animals.map((animal) => (animal === unboxed ? { ...animal, count: animal.count - 1 } : animal)).filter(({ count }) => count);
  setAnimals([...others, { label, box, count: 1 }], { hasEditedBoxes: true });
  updateCheck({ selectedIndex: others.length });
}

/** Select the smallest box at the point [x, y]. While boxes are being edited, remove it, or add one if there is none. */
export function clickPoint([x, y]) {
  const animals = listCurrentAnimals();
  const boxes = animals.map(({ box }) => box).filter(Boolean);
  const [hitBox] = boxes
    .filter(([left, top, width, height]) => x >= left && x <= left + width && y >= top && y <= top + height)
    .sort((first, second) => getArea(first) - getArea(second));
  const index = hitBox ? animals.findIndex(({ box }) => box === hitBox) : null;
  if (!isEditingBoxes()) return selectAnimal(index === state.check.selectedIndex || animals.length < 2 ? null : index);
  if (hitBox) return removeAnimal(index);
  const [width, height] = [2, 3].map((side) => getMedian(boxes.map((box) => box[side])) ?? DEFAULT_BOX_SIDE);
  addBox([Math.max(Math.min(x - width / 2, 1 - width), 0), Math.max(Math.min(y - height / 2, 1 - height), 0), width, height]);
  selectAnimal(null);
}

/** Return whether a click or a drag adds and removes boxes. A clip's row has only one. */
export const isEditingBoxes = () => state.check.isEditingBoxes && !getDisplayedRow().is_video;

/** Add 1 or -1 to the count of the displayed `label`, by default of the active animal's. The total stays at least 1. */
export function adjustCount(step, label) {
  const animals = listCurrentAnimals();
  const labels = listNamedAnimals(getBurst(), getDisplayedRow(), state.check.draft).map((animal) => animal.label);
  const indices = [...animals.keys()].filter((index) => labels[index] === (label ?? labels[getActiveIndex()]));
  if (!indices.length) return step > 0 && setAnimals([{ label: null, box: null, count: 1 }]);
  const index = indices.find((candidate) => !animals[candidate].box) ?? indices.at(-1);
  const animal = animals[index];
  if (step > 0 && animal.box) setAnimals([...animals, { ...animal, box: null }]);
  else if (animal.count + step > 0) setAnimals(animals.with(index, { ...animal, count: animal.count + step }));
  else if (animals.length > 1) {
    setAnimals(animals.toSpliced(index, 1));
    updateCheck({ selectedIndex: null });
  }
}
