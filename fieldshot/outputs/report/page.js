"use strict";
// Displays the data that page.py embeds. Names only become text nodes, never markup.
const ROWS_PER_PAGE = 100;
// As a fraction of the frame. In a narrower box, a label would hide the animal.
const MIN_CAPTIONED_BOX_WIDTH = 0.15;
const HOUR_TICKS = [0, 6, 12, 18, 24];

const getElement = (selector) => document.querySelector(selector);
const data = JSON.parse(getElement("#data").textContent);
const outcomes = data.outcomes.map(
  ([name, isSpecies, rowCount, eventCount, periodCounts, animalCounts]) =>
    ({ name, isSpecies, rowCount, eventCount, periodCounts, animalCounts }));
const speciesOutcomes = outcomes.filter((outcome) => outcome.isSpecies);
// `counts` has pairs of an outcome's index and its count.
const rows = data.rows.map(([path, outcomeIndex, confidence, known, time, error, isVerified, counts]) =>
  ({ path, confidence, known, time, error, isVerified, counts: counts ?? [[outcomeIndex, 1]] }));

const formatOutcomes = (row) => row.counts
  .map(([index, count]) => outcomes[index].name + (count > 1 ? ` x ${count}` : "")).join(", ");
const formatCount = (count) => count.toLocaleString("en");
const formatPercent = (fraction) => (fraction === null ? "" : `${Math.round(100 * fraction)}%`);
const formatConfidence = (row) => (row.isVerified ? "checked" : formatPercent(row.confidence));
const getHeatmapStyle = (count, maxCount) =>
  `background: rgb(46 139 87 / ${(0.65 * count) / Math.max(1, maxCount)})`;

/** Return a new `tag` element with these DOM `properties` and `children`, which may be text. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const createNumberCell = (tag, text) => createElement(tag, { className: "number" }, text);

/** Fill in the title and the sentences that describe the counts. */
function renderSummary() {
  document.title = getElement("#title").textContent = data.title;
  const namedCount = rows.filter((row) => row.counts.some(([index]) => outcomes[index].isSpecies)).length;
  getElement("#summary").textContent = `${formatCount(rows.length)} rows, of which ` +
    `${formatCount(namedCount)} name one of ${speciesOutcomes.length} species.`;
  const untimedCount = rows.filter((row) => !row.time).length;
  getElement("#periods").textContent =
    `A new event starts when a species has been absent from a station for ${data.minutes} minutes. ` +
    (data.periods.length ? `The columns count rows in each ${data.unit} that has any. ` : "") +
    (untimedCount ? `Rows with no time, which are in no event: ${formatCount(untimedCount)}.` : "");
}

/** Fill in the table of each outcome's rows and events, with a column for each period. */
function renderCountTable() {
  const periodHeaders = data.periods.map((name) =>
    createElement("th", { className: "period" }, createElement("span", {}, name)));
  getElement("#counts thead").append(createElement("tr", {}, createElement("th", {}, "Species"),
    createNumberCell("th", "Rows"), createNumberCell("th", "Events"), ...periodHeaders));
  for (const { name, isSpecies, rowCount, eventCount, periodCounts } of outcomes) {
    const maxCount = Math.max(...periodCounts);
    const periodCells = periodCounts.map((count) => createElement("td",
      { className: "period", style: getHeatmapStyle(count, maxCount) }, count || ""));
    getElement("#counts tbody").append(createElement("tr",
      { className: isSpecies ? "" : "placeholder" },
      createElement("td", {}, name),
      createNumberCell("td", formatCount(rowCount)),
      createNumberCell("td", isSpecies ? formatCount(eventCount) : ""),
      ...periodCells));
  }
}

/** Fill in the table of each species' events at each station. */
function renderStationTable() {
  getElement("#stations thead").append(createElement("tr", {}, createElement("th", {}, "Station"),
    ...speciesOutcomes.map(({ name }) => createNumberCell("th", name))));
  const maxCount = data.stations.reduce((max, [, counts]) => Math.max(max, ...counts), 0);
  for (const [station, eventCounts] of data.stations) {
    const cells = eventCounts.map((count) => createElement("td",
      { className: "number", style: getHeatmapStyle(count, maxCount) },
      count ? formatCount(count) : ""));
    getElement("#stations tbody").append(
      createElement("tr", {}, createElement("td", {}, station), ...cells));
  }
}

/** Return a figure with a bar for each of `counts`. `getBarName` takes a bar's index. */
function createBarChart(caption, counts, getBarName, ticks) {
  const maxCount = Math.max(...counts);
  const bars = counts.map((count, index) => createElement("span",
    { style: `height: ${(100 * count) / maxCount}%`, title: `${getBarName(index)}, ${count}` }));
  return createElement("figure", {},
    createElement("figcaption", {}, caption),
    createElement("div", { className: "bars" }, ...bars),
    createElement("div", { className: "ticks" }, ...ticks.map((tick) => createElement("span", {}, tick))));
}

/** Add a histogram of the events' start hours for each species that has events. */
function renderHourHistograms() {
  speciesOutcomes.forEach(({ name, eventCount }, speciesIndex) => {
    if (!eventCount) return;
    getElement("#hours").append(createBarChart(`${name} (${formatCount(eventCount)})`,
      data.hours[speciesIndex], (hour) => `${hour}:00`, HOUR_TICKS));
  });
}

/** Add a chart of the most animals in one frame over time, for each outcome that has animals. */
function renderAnimalCharts() {
  const periods = data.animalPeriods;
  const ticks = [...new Set([periods[0], periods.at(-1)])];
  for (const { name, animalCounts } of outcomes) {
    const maxCount = Math.max(0, ...animalCounts);
    if (!maxCount) continue;
    getElement("#animals").append(createBarChart(`${name} (up to ${formatCount(maxCount)})`,
      animalCounts, (index) => periods[index], ticks));
  }
  getElement("#animal-unit").textContent = data.animalUnit;
  getElement("#animal-section").hidden = !getElement("#animals").childElementCount;
}

/** Return `figure`, with an outline over its image for each of `boxes`. */
function addBoxes(figure, boxes) {
  const outlines = boxes.map(([name, isOwnBox, ...box]) => {
    const [left, top, width, height] = box.map((fraction) => `${100 * fraction}%`);
    const style = `left: ${left}; top: ${top}; width: ${width}; height: ${height}`;
    return createElement("span", { className: isOwnBox ? "box own" : "box", title: name, style },
      ...(box[2] >= MIN_CAPTIONED_BOX_WIDTH ? [createElement("span", {}, name)] : []));
  });
  figure.prepend(createElement("div", { className: "boxes" }, figure.firstChild, ...outlines));
  return figure;
}

/** Return a figure of `image`, a base64 JPEG, or of a notice if `image` is null. */
function createFigure(image, caption, title) {
  const content = image
    ? createElement("img", { src: `data:image/jpeg;base64,${image}`, alt: title, title })
    : "The photo was not found.";
  return createElement("figure", {}, content, createElement("figcaption", {}, caption));
}

/** Return a gallery item's row, and its element: the images beside the nearest support photos. */
function createGalleryItem([rowIndex, cropImage, supportIndices, candidates, frameImage, boxes]) {
  const row = rows[rowIndex];
  const cropCaption = row.isVerified ? "checked" : `known ${row.known?.toFixed(2) ?? "-"}`;
  const figures = [
    ...(frameImage ? [addBoxes(createFigure(frameImage, "the whole frame", row.path), boxes)] : []),
    createFigure(cropImage, cropCaption, row.path),
    ...supportIndices.map((index) => {
      const [label, name, image] = data.supports[index];
      return createFigure(image, label, name);
    }),
  ];
  const element = createElement("article", {},
    createElement("h3", {}, `${formatOutcomes(row)} ${formatConfidence(row)}`),
    createElement("div", { className: "path" }, [row.path, row.time].filter(Boolean).join(", ")),
    createElement("div", { className: frameImage ? "images with-frame" : "images" }, ...figures),
    createElement("div", { hidden: Boolean(row.isVerified) }, "If it is enrolled: ",
      candidates.map(([label, confidence]) => `${label} ${formatPercent(confidence)}`).join(", ")));
  return { row, element };
}

/** Return a key that sorts: unknown, named by confidence, unreadable, no animal, then verified. */
function getSortKey(row) {
  if (row.isVerified) return 4;
  if (row.known === null) return row.error ? 2 : 3;
  return row.confidence === null ? -1 - row.known : Math.min(row.confidence, row.known);
}

const galleryItems = data.cards.map(createGalleryItem);
const sortedRows = [...rows].sort((first, second) => getSortKey(first) - getSortKey(second));
let filteredRows = [];
let pageStart = 0;

/** Show the page of `filteredRows` that begins at the index `start`. */
function renderRowPage(start) {
  pageStart = start;
  const end = Math.min(start + ROWS_PER_PAGE, filteredRows.length);
  const tableRows = filteredRows.slice(start, end).map((row) => createElement("tr", {},
    createElement("td", {}, row.path),
    createElement("td", {}, `${formatOutcomes(row)} ${row.error ?? ""}`),
    createNumberCell("td", formatConfidence(row)),
    createNumberCell("td", row.isVerified ? "" : row.known?.toFixed(2) ?? ""),
    createElement("td", {}, row.time ?? "")));
  getElement("#rows tbody").replaceChildren(...tableRows);
  getElement("#page").textContent = `${formatCount(Math.min(start + 1, end))} to ` +
    `${formatCount(end)} of ${formatCount(filteredRows.length)}`;
  getElement("#previous").disabled = start === 0;
  getElement("#next").disabled = end === filteredRows.length;
}

/** Show the gallery items and the rows that match the selected outcome and the search text. */
function applyFilters() {
  const selectedOutcome = getElement("#outcome").value;
  const searchText = getElement("#search").value.toLowerCase();
  const matchesFilters = (row) =>
    (selectedOutcome === "" || row.counts.some(([index]) => index === Number(selectedOutcome))) &&
    row.path.toLowerCase().includes(searchText);
  const filteredItems = galleryItems.filter((item) => matchesFilters(item.row));
  filteredRows = sortedRows.filter(matchesFilters);
  getElement("#gallery").replaceChildren(...filteredItems.map((item) => item.element));
  getElement("#gallery-count").textContent =
    `${formatCount(filteredItems.length)} of ${formatCount(filteredRows.length)} have pictures.`;
  renderRowPage(0);
}

renderSummary();
renderCountTable();
renderAnimalCharts();
getElement("#events").hidden = !speciesOutcomes.some((outcome) => outcome.eventCount);
renderStationTable();
renderHourHistograms();
outcomes.forEach(({ name }, index) =>
  getElement("#outcome").append(createElement("option", { value: index }, name)));
applyFilters();
getElement("#outcome").addEventListener("change", applyFilters);
getElement("#search").addEventListener("input", applyFilters);
getElement("#previous").addEventListener("click", () => renderRowPage(pageStart - ROWS_PER_PAGE));
getElement("#next").addEventListener("click", () => renderRowPage(pageStart + ROWS_PER_PAGE));
