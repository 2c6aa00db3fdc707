"""The standard class splits of three benchmarks, and discovery of their photos."""

import re
from collections import defaultdict
from pathlib import Path

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.media.discovery import find_photos

# miniImageNet: Ravi and Larochelle (2017). CIFAR-FS: Bertinetto et al. (2019).
_MINIIMAGENET = {
    "train": """
        n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867
        n02091831 n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079
        n02165456 n02457408 n02606052 n02687172 n02747177 n02795169 n02823428 n02966193 n03017168
        n03047690 n03062245 n03207743 n03220513 n03337140 n03347037 n03400231 n03476684 n03527444
        n03676483 n03838899 n03854065 n03888605 n03908618 n03924679 n03998194 n04067472 n04243546
        n04251144 n04258138 n04275548 n04296562 n04389033 n04435653 n04443257 n04509417 n04515003
        n04596742 n04604644 n04612504 n06794110 n07584110 n07697537 n07747607 n09246464 n13054560
        n13133613
    """,
    "val": """
        n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370
        n03417042 n03535780 n03584254 n03770439 n03773504 n03980874 n09256479
    """,
    "test": """
        n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 n02443484
        n02871525 n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357
        n04522168 n07613480
    """,
}
_CIFAR_FS = {
    "train": """
        apple aquarium_fish bear bee bottle bowl boy bridge bus can castle caterpillar chair clock
        cloud cockroach couch cup dinosaur dolphin elephant forest girl hamster house kangaroo
        keyboard lawn_mower lion lizard lobster mountain mouse mushroom oak_tree orange orchid
        palm_tree pear pine_tree plate porcupine possum rabbit raccoon ray road seal shrew skunk
        skyscraper snake spider squirrel streetcar sunflower tank tiger train trout tulip turtle
        willow_tree wolf
    """,
    "val": """
        beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle
        otter sea shark television tractor
    """,
    "test": """
        baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail
        sweet_pepper table telephone wardrobe whale woman worm
    """,
}
# CUB-200-2011, as in Chen et al. (2019): by the number that starts a class's name.
_CUB = {"train": range(1, 201, 2), "val": range(2, 201, 4), "test": range(4, 201, 4)}
_SPLITS = {
    "cub": {split: [f"{number:03}" for number in numbers] for split, numbers in _CUB.items()},
    "miniimagenet": {split: names.split() for split, names in _MINIIMAGENET.items()},
    "cifarfs": {split: names.split() for split, names in _CIFAR_FS.items()},
}


def find_split(preset: str, directory: PathLike, split: str) -> dict[str, list[str]]:
    """Return the photo paths of each class in a benchmark's split, sorted by label.

    Args:
        preset: "cub", "miniimagenet" or "cifarfs".
        directory: the root of the benchmark's photos, which may be at any depth below it.
        split: "train", "val" or "test".
    """
    if split not in _SPLITS.get(preset, ()):
        raise FieldshotError(f"there is no split {split!r} of a preset {preset!r}")
    expected_keys = _SPLITS[preset][split]
    paths_by_label, present_keys = defaultdict(list), set()
    for photo in find_photos(directory):
        path = Path(photo)
        label = key = path.parent.name
        if preset == "cub":
            # CUB's segmentation masks have the same class directories as its photos.
            key = "" if path.parent.parent.name == "segmentations" else label.partition(".")[0]
        elif preset == "miniimagenet" and (prefix := re.match(r"n\d{8}", path.name)):
            label = key = prefix[0]
        if key in expected_keys:
            paths_by_label[label].append(photo)
            present_keys.add(key)
    if missing_keys := [key for key in expected_keys if key not in present_keys]:
        raise FieldshotError(
            f"{directory} lacks {len(missing_keys)} of the {len(expected_keys)} {split} classes "
            f"of {preset}, such as {missing_keys[0]}"
        )
    return dict(sorted(paths_by_label.items()))
