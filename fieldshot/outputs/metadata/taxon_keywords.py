"""The hierarchical keywords that give a row's taxon below its ancestors."""

from fieldshot.outputs.metadata.keywords import ROOT_KEYWORD, KeywordPath, build_outcome_path
from fieldshot.outputs.survey.forms import SpeciesForm, is_matched_name
from fieldshot.runtime.taxonomy.matching import find_taxon, match_name
from fieldshot.runtime.types import Prediction


def build_taxon_paths(row: Prediction, species_form: SpeciesForm) -> list[KeywordPath]:
    """Return the keywords for the taxon of the label, or else `row.taxon`, and for its source."""
    scientific_name = species_form.get_scientific_name(row.label) if row.label else row.taxon
    if not scientific_name:
        return []
    source = (
        "entered" if row.label and not is_matched_name(row.label, scientific_name) else "matched"
    )
    # A user's entry may be a synonym or a subspecies.
    taxon = find_taxon(scientific_name) or match_name(" ".join(scientific_name.split()[:2]))
    ancestors = [ancestor.scientific_name for ancestor in taxon.lineage[:-1]] if taxon else []
    escaped_name = build_outcome_path(scientific_name)[-1]
    return [
        (ROOT_KEYWORD, "Taxon", *ancestors, escaped_name),
        (ROOT_KEYWORD, "Taxon source", source),
    ]
