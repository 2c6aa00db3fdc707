"""The taxon fields of a row, and telling fieldshot's own values from those that a user typed."""

from collections.abc import Mapping

from fieldshot.runtime.taxonomy.matching import match_name

TAXON_FIELDS = ("scientific_name", "taxon", "taxon_rank")


def find_edited_taxon_cells(cells: Mapping[str, str]) -> dict[str, str]:
    """Return those of a row's TAXON_FIELDS that neither its label nor its best class explains."""
    # R writes NA into an empty cell.
    values = {name: cells[name] for name in TAXON_FIELDS if cells.get(name, "") not in ("", "NA")}
    for label in (cells.get("label"), cells.get("label_1")):
        if values and label and (taxon := match_name(label)):
            derived_cells = {("scientific_name", taxon.scientific_name)}
            for ancestor in taxon.lineage:
                derived_cells |= {
                    ("taxon", ancestor.scientific_name),
                    ("taxon_rank", ancestor.rank),
                }
            values = dict(item for item in values.items() if item not in derived_cells)
    return values
