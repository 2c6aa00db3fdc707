// DOM construction for the page of `fieldshot serve`. Strings always become text nodes, never markup.

/** Return the first element of the document that matches the CSS `selector`. */
export const findElement = (selector) => document.querySelector(selector);

const flattenChildren = (children) => children.flat(2).filter((child) => child || child === 0);

/**
 * Create an element.
 * @param {string} selector A tag name with optional classes, such as "button.primary".
 * @param {?Object} [properties] DOM properties to assign.
 * @param {...*} children Nodes, text, or arrays of them. Falsy values other than 0 are skipped.
 * @returns {HTMLElement}
 */
export function createElement(selector, properties, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames.filter(Boolean));
  element.append(...flattenChildren(children));
  return element;
}

/** Replace the children of `element`. `children` are as for `createElement`. */
export const setChildren = (element, ...children) => element.replaceChildren(...flattenChildren(children));

/** Create a label with the text `title` that wraps the form element `control`. */
export const createField = (title, control) =>
  createElement("label.field", null, createElement("span", null, title), control);

/**
 * Create a drop-down list.
 * @param {string[][]} options The value and the text of each option.
 * @param {string} selectedValue The value that is selected initially.
 * @param {(value: string) => void} onChange Called with each newly selected value.
 * @returns {HTMLElement}
 */
export function createSelect(options, selectedValue, onChange) {
  const optionElements = options.map(([value, text]) =>
    createElement("option", { value, selected: value === selectedValue }, text));
  return createElement("select", { onchange: (event) => onChange(event.target.value) }, optionElements);
}
