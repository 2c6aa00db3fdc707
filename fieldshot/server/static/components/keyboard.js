// The page's keyboard and mouse conventions, which hold on every screen.

import { stepHistory } from "../model/outbox.js";
import { navigateTo, openDialog, showToast, state } from "../model/store.js";
import { SCREEN_TITLES } from "./header.js";

// A pause of this length ends a name that was begun while no field could take it.
const TYPING_PAUSE_MS = 700;

let lastDroppedKeyTime = -Infinity;
let wasDecisionClick = false;

/** Return whether the keyboard `event` could be the first character of a species name. */
export const isNameKey = (event) => /^[\p{L}(]$/u.test(event.key);

/** Drop the rest of a name whose first letter no field could take, so that a fragment of it is not saved. */
export function dropTypedName() {
  lastDroppedKeyTime = performance.now();
  showToast("No photo was ready for that name, so it was ignored.");
  return true;
}

const isTextInput = (element) => element.matches("select, textarea, input:not([type=range], [type=checkbox], [type=radio])");

function dropKeyInName(event) {
  const isNamePart = event.key.length === 1 || ["Enter", "Backspace"].includes(event.key);
  if (!isNamePart || event.ctrlKey || event.metaKey || event.altKey) return;
  if (performance.now() - lastDroppedKeyTime > TYPING_PAUSE_MS) return;
  lastDroppedKeyTime = event.key === "Enter" ? -Infinity : performance.now();
  event.preventDefault();
  event.stopPropagation();
}

/** Return whether `event` was a shortcut. `handleScreenKey` gets those that are not for the whole page or a control. */
function handleKey(event, handleScreenKey) {
  const { key, target } = event;
  // Many layouts type brackets with AltGr or Option, which are reported as modifiers.
  const isSymbol = event.altKey && /^[[\]#]$/.test(key) && !/^Digit[1-4]$/.test(event.ctrlKey ? "" : event.code);
  if (!state.server || target.closest("dialog") || state.dialog) return false;
  if (!isSymbol && (event.ctrlKey || event.metaKey)) {
    const kind = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key.toLowerCase()];
    // A field that has been typed in undoes its own text.
    if (!kind || event.altKey || (isTextInput(target) && !target.matches("[data-pristine]"))) return false;
    if (!event.repeat) stepHistory(kind);
    return true;
  }
  if (!isSymbol && event.altKey) {
    const screen = Object.keys(SCREEN_TITLES)[event.code.replace("Digit", "") - 1];
    if (screen) navigateTo(screen);
    return Boolean(screen);
  }
  if (isTextInput(target)) return false;
  if (key === "?") return openDialog({ kind: "help" });
  // A control has the focus only if it was reached by the keyboard.
  if (target.matches("a, button, input") && (key === "Enter" || key === " ")) return event.repeat;
  if (target.matches("[type=range]") && key.startsWith("Arrow")) return false;
  return handleScreenKey(event);
}

function suppressRepeatedDecision(event) {
  if (event.detail <= 1) wasDecisionClick = Boolean(event.target.closest("[data-decision]"));
  else if (wasDecisionClick) {
    event.preventDefault();
    event.stopPropagation();
  }
}

/** Take the focus from a control that the mouse has used, so that Enter, Space and the arrows remain shortcuts. */
function releaseFocus(event) {
  const isMouseClick = event.type === "click" ? event.detail > 0 || event.target.matches("[type=checkbox]:hover") : true;
  const control = document.activeElement;
  if (isMouseClick && !control.closest("dialog") && control.matches("a, button, [type=range], [type=checkbox]")) control.blur();
}

/** Install the listeners. `handleScreenKey` returns a truthy value if the current screen consumed a key. */
export function installInputListeners(handleScreenKey) {
  addEventListener("keydown", dropKeyInName, { capture: true });
  addEventListener("keydown", (event) => { if (handleKey(event, handleScreenKey)) event.preventDefault(); });
  for (const type of ["click", "pointerup"]) addEventListener(type, releaseFocus, { capture: true });
  addEventListener("click", suppressRepeatedDecision, { capture: true });
}
