// A whole frame with its boxes. A box is [left, top, width, height] and a point is [x, y], in fractions of the image.

import { Photo } from "./controls.js";
import { html, useRef, useState } from "./html.js";

const MIN_BOX_SIDE = 0.01;
const DEFAULT_BOX = [0.4, 0.4, 0.2, 0.2];
const ZOOMED_MAX_SIDE_PIXELS = 4096;
const MAX_NAMED_BOXES = 12;
const BOX_COLOURS = ["#ffd45c", "#6fd6ff", "#ff9ecb", "#9df08b", "#fff"];
export const MAX_ZOOM = 6;

const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);
const toCssPercent = (fraction) => `${100 * fraction}%`;
const buildBoxFromCorners = ([x1, y1], [x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x1 - x2), Math.abs(y1 - y2)];

/** Return `box` moved by the offsets and resized by `scale` around its center. A null `box` starts from a default. */
export function transformBox(box, offsetX, offsetY, scale) {
  const [left, top, width, height] = box ?? DEFAULT_BOX;
  const [newWidth, newHeight] = [width, height].map((side) => clampValue(side * scale, 2 * MIN_BOX_SIDE, 1));
  return [
    clampValue(left + offsetX + (width - newWidth) / 2, 0, 1 - newWidth),
    clampValue(top + offsetY + (height - newHeight) / 2, 0, 1 - newHeight),
    newWidth,
    newHeight,
  ];
}

/** Return the fixed point of the scaling that brings `box` closest to the middle of the viewport. */
function computeZoomOrigin(box, zoom) {
  const [left, top, width, height] = box ?? DEFAULT_BOX;
  return [left + width / 2, top + height / 2].map((center) => clampValue((center * zoom - 0.5) / (zoom - 1 || 1), 0, 1));
}

function BoxOutline({ box, name, colourIndex = 0, isSelected }) {
  const [left, top, width, height] = box.map(toCssPercent);
  return html`
    <div class=${isSelected ? "box-outline selected" : "box-outline"}
      style=${{ left, top, width, height, "--box-colour": BOX_COLOURS[colourIndex % BOX_COLOURS.length] }}>
      ${name && html`<span class=${box[1] < 0.05 ? "inside" : ""}>${name}</span>`}
    </div>`;
}

/** Return the outlines of `animals`. In a crowd, only each species' first box and the selected one show their names. */
function createOutlines(animals, selectedIndex) {
  const labels = [...new Set(animals.map(({ label }) => label))];
  const firstIndices = labels.map((label) => animals.findIndex((animal) => animal.label === label));
  return animals.map(({ label, box }, index) => {
    const hasName = animals.length <= MAX_NAMED_BOXES || index === selectedIndex || firstIndices.includes(index);
    return box && html`<${BoxOutline} box=${box} name=${hasName && label} colourIndex=${labels.indexOf(label)} isSelected=${index === selectedIndex} />`;
  });
}

/**
 * @param {Object} props
 * @param {import("../model/draft.js").Animal[]} props.animals
 * @param {?number} [props.selectedIndex] The index in `animals` of the selected box.
 * @param {?number[]} [props.zoomOrigin] The fixed point of the zoom. By default, it centers the selected or the first box.
 * @param {(box: number[]) => void} [props.onDraw] Called with a box that the user has dragged.
 * @param {(point: number[]) => void} [props.onPoint] Called for a click without a drag.
 * @param {(zoom: number, origin: number[]) => void} [props.onZoom] Called for the mouse wheel.
 */
export function Viewer({ url, alt, animals, selectedIndex, zoom = 1, zoomOrigin, onDraw, onPoint, onZoom }) {
  const canvasRef = useRef();
  const dragStartRef = useRef(null);
  const [draggedBox, setDraggedBox] = useState(null);
  const [aspectRatio, setAspectRatio] = useState(4 / 3);

  function getPoint({ clientX, clientY }) {
    const { left, top, width, height } = canvasRef.current.getBoundingClientRect();
    return [clampValue((clientX - left) / width, 0, 1), clampValue((clientY - top) / height, 0, 1)];
  }

  function handlePointerDown(event) {
    if (!onDraw || event.button) return;
    dragStartRef.current = { url, point: getPoint(event) };
    canvasRef.current.setPointerCapture(event.pointerId);
  }

  function handlePointerUp(event) {
    const dragStart = dragStartRef.current;
    dragStartRef.current = null;
    setDraggedBox(null);
    if (dragStart?.url !== url) return;
    const box = buildBoxFromCorners(dragStart.point, getPoint(event));
    if (Math.min(box[2], box[3]) >= MIN_BOX_SIDE / zoom) onDraw(box);
    else onPoint?.(dragStart.point);
  }

  function handleWheel(event) {
    event.preventDefault();
    onZoom(clampValue(zoom - 0.5 * Math.sign(event.deltaY), 1, MAX_ZOOM), getPoint(event));
  }

  const origin = zoomOrigin ?? computeZoomOrigin(animals[selectedIndex ?? 0]?.box, zoom);
  const style = {
    "--aspect-ratio": aspectRatio, "--zoom": zoom, transform: `scale(${zoom})`, transformOrigin: origin.map(toCssPercent).join(" "),
  };
  return html`
    <div class="viewport" onWheel=${onZoom && handleWheel}>
      <div class=${onDraw ? "canvas editable" : "canvas"} ref=${canvasRef} style=${style}
        onPointerDown=${handlePointerDown} onPointerUp=${handlePointerUp}
        onPointerMove=${(event) => dragStartRef.current && setDraggedBox(buildBoxFromCorners(dragStartRef.current.point, getPoint(event)))}>
        <${Photo} url=${url} alt=${alt} loading="eager" onLoad=${({ target }) => setAspectRatio(target.naturalWidth / target.naturalHeight)} />
        ${zoom > 1 && html`<${Photo} url=${`${url}&max_side=${ZOOMED_MAX_SIDE_PIXELS}`} loading="eager" />`}
        ${createOutlines(animals, selectedIndex)}
        ${draggedBox && html`<${BoxOutline} box=${draggedBox} />`}
      </div>
    </div>`;
}
