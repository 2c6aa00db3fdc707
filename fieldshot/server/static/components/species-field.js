// A combobox for a species name. Enter submits the text as typed, unless the user has moved to a completion.

import { listCompletions, requestTaxa } from "../model/names.js";
import { html, useId, useState } from "./html.js";

/**
 * @param {Object} props
 * @param {string} props.label The accessible name and the placeholder.
 * @param {?string} props.text The text, or null while nothing has been typed.
 * @param {(text: string) => void} props.onText Called with each new text.
 * @param {(text: string) => void} props.onSubmit Called with the text or the chosen completion.
 */
export function SpeciesField({ label, text, onText, onSubmit, inputRef, disabled }) {
  const listId = useId();
  const [activeName, setActiveName] = useState(null);
  const [isOpen, setIsOpen] = useState(false);
  const completions = isOpen && text ? listCompletions(text) : [];
  const names = completions.map(({ name }) => name);
  const activeIndex = names.indexOf(activeName);

  function closeList() {
    setIsOpen(false);
    setActiveName(null);
  }

  function submitName(name) {
    closeList();
    onSubmit(name);
  }

  function handleInput(event) {
    setIsOpen(true);
    setActiveName(null);
    onText(event.target.value);
    requestTaxa(event.target.value);
  }

  function handleKey(event) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") setActiveName(names[activeIndex + 1]);
    else if (event.key === "ArrowUp") setActiveName(activeIndex < 0 ? names.at(-1) : names[activeIndex - 1]);
    else if (event.key === "Enter") event.repeat || submitName(names[activeIndex] ?? event.target.value);
    else if (event.key === "Tab" && names.length && !event.shiftKey) {
      onText(names[Math.max(activeIndex, 0)]);
      closeList();
    } else if (event.key === "Escape") {
      onText("");
      event.target.blur();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  }

  return html`
    <div class="species-field">
      <input ref=${inputRef} role="combobox" aria-label=${label} placeholder=${label} maxlength="200" autocomplete="off"
        spellcheck=${false} disabled=${disabled} value=${text ?? ""} data-pristine=${text === null ? "" : undefined}
        aria-autocomplete="list" aria-expanded=${names.length > 0} aria-controls=${listId}
        aria-activedescendant=${activeIndex < 0 ? undefined : `${listId}-${activeIndex}`}
        onInput=${handleInput} onKeyDown=${handleKey} onBlur=${closeList} />
      <div class="completions" id=${listId} role="listbox" aria-label="Completions" hidden=${!names.length}>
        ${completions.map(({ name, detail }, index) => html`
          <div key=${name} id=${`${listId}-${index}`} role="option" aria-selected=${index === activeIndex} data-decision
            onMouseDown=${(event) => event.preventDefault()} onClick=${() => submitName(name)}>
            <span>${name} <small>${detail}</small></span>${index === Math.max(activeIndex, 0) && html`<kbd>Tab</kbd>`}
          </div>`)}
      </div>
    </div>`;
}
