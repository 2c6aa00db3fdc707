// Species names: completion, and the question that is asked about a near-duplicate.

import { fetchJson } from "./client.js";
import { openDialog, setState, state } from "./store.js";

export const EMPTY_LABEL = "(no animal)";
export const UNKNOWN_LABEL = "(none of these)";
export const UNREADABLE_LABEL = "(unreadable)";

const MAX_COMPLETIONS = 7;
const MIN_TAXON_PREFIX_LENGTH = 3;
const MAX_SIMILAR_NAMES = 3;
// A name may differ by one edit for each this many characters, and still count as a misspelling.
const CHARACTERS_PER_EDIT = 5;

setState({ taxa: { prefix: "", completions: [] } });

let requestedPrefix = "";
let isRequestingTaxa = false;

/** Return the key by which the server matches names, which ignores case and spacing. */
const getExactKey = (name) => name.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();

/** Return `name` in lower case, without diacritics or punctuation, and with single spaces between its words. */
const getLooseKey = (name) =>
  name.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ").trim();

/** Return the names in use: the species, also those of unsaved decisions, and the placeholders. */
function listUsedNames() {
  const { species, placeholders } = state.server;
  const pendingNames = state.outbox.flatMap(({ body }) => body.typed_names ?? []);
  const names = [...species, ...placeholders].map(({ name }) => name).filter((name) => name !== UNREADABLE_LABEL);
  return [...new Set([...names, ...pendingNames])];
}

/** Return the names of the user's list that no photo has yet. */
export function listUnusedExpectedNames() {
  const usedKeys = new Set(listUsedNames().map(getExactKey));
  return state.server.expected_names.filter((name) => !usedKeys.has(getExactKey(name)));
}

const listKnownNames = () => [...listUsedNames(), ...listUnusedExpectedNames()];

/** Return the known name that `text` spells apart from case and spacing, or undefined. */
const findKnownName = (text) => listKnownNames().find((name) => getExactKey(name) === getExactKey(text));

/** Return the known names that contain `text`, those with a word that starts with it first. */
function completeKnownName(text) {
  const query = getLooseKey(text);
  const getRank = (name) => ` ${getLooseKey(name)} ${query}`.indexOf(` ${query}`) + 1000 * !hasWordPrefix(name, query);
  const matches = listKnownNames().filter((name) => (query ? getLooseKey(name).includes(query) : text && name.startsWith(text)));
  return matches.sort((first, second) => getRank(first) - getRank(second)).slice(0, MAX_COMPLETIONS);
}

/** Load the taxonomy's completions of `text` into `state.taxa`, with at most one request in progress. */
export async function requestTaxa(text) {
  requestedPrefix = text.trim();
  if (isRequestingTaxa) return;
  isRequestingTaxa = true;
  while (state.taxa.prefix !== requestedPrefix) {
    const prefix = requestedPrefix;
    const completions = prefix.length < MIN_TAXON_PREFIX_LENGTH ? [] : await fetchJson("names", { prefix }).catch(() => []);
    setState({ taxa: { prefix, completions } });
  }
  isRequestingTaxa = false;
}

/** Return the completions of `text`, each with a `name` and a `detail`: the project's names, and then taxa. */
export function listCompletions(text) {
  const names = completeKnownName(text);
  const { prefix, completions } = state.taxa;
  const taxa = completions
    .filter(({ name }) => !findKnownName(name) && (prefix === text.trim() || hasWordPrefix(name, getLooseKey(text))))
    .map(({ name, scientific_name: scientificName, rank }) =>
      ({ name, detail: [rank !== "species" && rank, scientificName !== name && scientificName].filter(Boolean).join(" ") }));
  return [...names.map((name) => ({ name, detail: "" })), ...taxa].slice(0, MAX_COMPLETIONS);
}

const hasWordPrefix = (name, looseKey) => ` ${getLooseKey(name)}`.includes(` ${looseKey}`);

/** Return the number of insertions, deletions, substitutions and adjacent transpositions between two strings. */
function computeEditDistance(first, second) {
  const distances = Array.from({ length: first.length + 1 }, (_, row) => [row]);
  distances[0] = Array.from({ length: second.length + 1 }, (_, column) => column);
  for (let row = 1; row <= first.length; row++) {
    for (let column = 1; column <= second.length; column++) {
      const isTransposed = row > 1 && column > 1 && first[row - 1] === second[column - 2] && first[row - 2] === second[column - 1];
      distances[row][column] = Math.min(
        distances[row - 1][column] + 1,
        distances[row][column - 1] + 1,
        distances[row - 1][column - 1] + (first[row - 1] !== second[column - 1]),
        isTransposed ? distances[row - 2][column - 2] + 1 : Infinity,
      );
    }
  }
  return distances[first.length][second.length];
}

/** Return the known names of which `text` may be another spelling, or the start of a word. */
function findSimilarNames(text) {
  const key = getLooseKey(text);
  const getDistance = (name) => computeEditDistance(key, getLooseKey(name));
  const maxDistance = Math.floor(key.length / CHARACTERS_PER_EDIT);
  return listKnownNames()
    .filter((name) => hasWordPrefix(name, key) || getDistance(name) <= maxDistance)
    .sort((first, second) => getDistance(first) - getDistance(second))
    .slice(0, MAX_SIMILAR_NAMES);
}

/**
 * Resolve to the label that the typed `text` stands for, after a question if it is close to a known name.
 * @param {string} text
 * @param {string} [ignoredName] A known name not to ask about.
 * @returns {Promise<string|undefined>} Undefined if `text` is blank or the user cancels.
 */
export async function resolveTypedName(text, ignoredName) {
  const typedName = text.replace(/\s+/g, " ").trim();
  if (!typedName) return undefined;
  const knownName = findKnownName(typedName);
  if (knownName) return knownName === ignoredName ? typedName : knownName;
  const similarNames = findSimilarNames(typedName).filter((name) => name !== ignoredName);
  if (!similarNames.length) return typedName;
  return openDialog({
    kind: "question",
    title: `Is “${typedName}” a new species?`,
    text: "The project already has a similar name.",
    choices: [
      ...similarNames.map((name) => ({ text: `Use ${name}`, value: name })),
      { text: `Add ${typedName} as a new species`, value: typedName },
    ],
  });
}
