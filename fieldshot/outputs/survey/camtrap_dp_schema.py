"""The table columns and the package descriptor that Camtrap DP 1.0.2 specifies."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from fieldshot.outputs.survey.deployments import Deployment
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.base.times import format_timestamp
from fieldshot.runtime.taxonomy.matching import find_taxon
from fieldshot.version import __version__

_SPECIFICATION_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# Every column must be present, in this order, even if it is empty.
_TABLE_HEADERS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight
        cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType
        habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName
        fileMediatype exifData favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd
        observationLevel observationType cameraSetupType scientificName count lifeStage sex behavior
        individualID individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY
        bboxWidth bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}
TABLE_COLUMNS = {table: header.split() for table, header in _TABLE_HEADERS.items()}


def build_descriptor(
    survey_fields: Mapping[str, str],
    deployments: Sequence[Deployment],
    scientific_names: Iterable[str],
    capture_methods: Iterable[str],
    coarsen: float | None,
) -> dict[str, Any]:
    """Return the content of datapackage.json.

    Args:
        survey_fields: the values of the survey form.
        deployments: at least one, all with coordinates.
        scientific_names: those that the observations use.
        capture_methods: those that the media use.
        coarsen: the step, in degrees, that the coordinates were rounded to.
    """
    return {
        "profile": f"{_SPECIFICATION_URL}/camtrap-dp-profile.json",
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "title": survey_fields["title"],
        "resources": [
            {
                "name": table,
                "path": f"{table}.csv",
                "profile": "tabular-data-resource",
                "format": "csv",
                "mediatype": "text/csv",
                "encoding": "utf-8",
                "schema": f"{_SPECIFICATION_URL}/{table}-table-schema.json",
            }
            for table in TABLE_COLUMNS
        ],
        **_build_publication_properties(survey_fields),
        "sources": [{"title": "fieldshot", "version": __version__}],
        "project": {
            "title": survey_fields["title"],
            "samplingDesign": survey_fields["sampling_design"],
            "captureMethod": sorted(capture_methods) or [survey_fields["capture_method"]],
            "individualAnimals": False,
            "observationLevel": ["media", "event"],
        },
        **({"coordinatePrecision": coarsen} if coarsen else {}),
        "spatial": _build_bounding_polygon(deployments),
        "temporal": {
            "start": format_timestamp(min(deployment.start for deployment in deployments))[:10],
            "end": format_timestamp(max(deployment.end for deployment in deployments))[:10],
        },
        "taxonomic": [_build_taxonomic_entry(name) for name in sorted(scientific_names)],
    }


def _build_taxonomic_entry(scientific_name: str) -> dict[str, str]:
    """Return a taxon's properties, with its rank and lineage if the species table has it."""
    entry = {"scientificName": escape_unprintable(scientific_name)}
    if taxon := find_taxon(scientific_name):
        entry |= {"taxonRank": taxon.rank, "kingdom": "Animalia" if taxon.is_animal else "Plantae"}
        entry |= {
            item.rank: item.scientific_name for item in taxon.lineage if item.rank != "species"
        }
    return entry


def _build_publication_properties(survey_fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the contributors, and the description and licenses if the form has them."""
    contributors = [{"title": survey_fields["contact"], "role": "contact"}]
    if rights_holder := survey_fields["rights_holder"]:
        contributors.append({"title": rights_holder, "role": "rightsHolder"})
    properties: dict[str, Any] = {"contributors": contributors}
    if description := survey_fields["description"]:
        properties["description"] = description
    for scope in ("data", "media"):
        if value := survey_fields[f"{scope}_license"]:
            key = "path" if "://" in value else "name"
            properties.setdefault("licenses", []).append({key: value, "scope": scope})
    return properties


def _build_bounding_polygon(deployments: Sequence[Deployment]) -> dict[str, Any]:
    """Return the GeoJSON rectangle that contains all the `deployments`."""
    latitudes = [deployment.latitude or 0.0 for deployment in deployments]
    longitudes = [deployment.longitude or 0.0 for deployment in deployments]
    south, north = min(latitudes), max(latitudes)
    west, east = min(longitudes), max(longitudes)
    corners = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {"type": "Polygon", "bbox": [west, south, east, north], "coordinates": [corners]}
