// Text formatting.

/** Format `value` with thousands separators. */
export const formatNumber = (value) => value.toLocaleString("en");

/** Format a `fraction` from 0 to 1 as a whole percentage, or as "" if it is null or undefined. */
export const formatPercent = (fraction) => (fraction == null ? "" : `${Math.round(100 * fraction)}%`);

/** Format `count` followed by `noun`, in the plural unless `count` is 1. */
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Format the number of distinct photos that `rows` belong to. */
export const formatPhotoCount = (rows) => formatCount(new Set(rows.map((row) => row.media_id)).size, "photo");

/** Format a map from labels to counts, as "deer" for one label and otherwise as "1 deer, 2 boar". */
export const formatLabelCounts = (counts) =>
  [...counts].map(([label, count]) => `${counts.size > 1 ? `${count} ` : ""}${label ?? "unnamed"}`).join(", ");

/** Return `text` with an initial capital and a final full stop. */
export const formatSentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/[^.?]$/, "$&.");

/** Return the last component of a POSIX or Windows `path`. */
export const getFileName = (path) => path.split(/[\\/]/).at(-1);
