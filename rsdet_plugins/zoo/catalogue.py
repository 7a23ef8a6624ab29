"""The models that ship with the package: what each is for, how it scores, and on what terms."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Imagery = Literal["optical", "radar"]
SCORE_THRESHOLD = 0.5  # for models that state none


@dataclass(frozen=True)
class ShippedModel:
    """One entry of `rsdet models`. Its file's own card has the same imagery and range.

    Attributes:
        name: What `--model` takes, and the name of the config that rebuilds it.
        summary: What it is for.
        imagery: "optical" or "radar".
        gsd_range: The finest and the coarsest metres a pixel that it is meant for.
        scores: Measured figures, each with its data. docs/models.md has the commands.
        data: What it was trained on.
        credit: Who made and labelled that data.
        terms: What the data allows.
        limits: What it has not seen, or does badly.
    """

    name: str
    summary: str
    imagery: Imagery
    gsd_range: tuple[float, float]
    scores: tuple[str, ...]
    data: str
    credit: str
    terms: str
    limits: str

    @property
    def path(self) -> Path:
        """Its safetensors file."""
        return Path(__file__).with_name(f"{self.name}.safetensors")


def describe_range(gsd_range: tuple[float, float]) -> str:
    """A range of resolutions in words, such as "0.1 to 10 m a pixel"."""
    finest, coarsest = (f"{float(f'{metres:.2g}'):g}" for metres in gsd_range)
    return f"{finest} to {coarsest} m a pixel" if gsd_range[0] else f"up to {coarsest} m a pixel"


_HRSC_CREDIT = "HRSC2016 by Z. Liu, L. Yuan, L. Weng and Y. Yang (ICPRAM 2017)."
_SHIPS_NANO = ShippedModel(
    name="ships-nano",
    summary="Large ships in harbours, in colour imagery at about 0.5 m a pixel.",
    imagery="optical",
    gsd_range=(0, 3.3),
    scores=("AP50 0.966 and AP75 0.901 on HRSC2016's 251-image test subset",),
    data="HRSC2016's 616 trainval images, with 1,747 ships, in a recompressed copy. The backbone "
    "started from timm's mobilenetv4_conv_small.e2400_r224_in1k.",
    credit=_HRSC_CREDIT,
    terms="For research only. HRSC2016 states no licence that allows other use, and ImageNet is "
    "for non-commercial research.",
    limits="It misses boats, which HRSC2016 leaves unlabelled, and can take a pier that an image's "
    "edge cuts for a ship. It has seen no coarse imagery, and only HRSC2016's few harbours.",
)
_SHIPS = ShippedModel(
    name="ships",
    summary="Boats and ships in optical imagery, at a known or an unknown resolution.",
    imagery="optical",
    gsd_range=(0.1, 10),
    scores=(
        "AP50 0.981 and AP75 0.854 on the DOTA tile subset's val",
        "AP50 0.967 and AP75 0.921 on HRSC2016's 251-image test subset",
        "AP25 0.51 and AP50 0.37 on two Sentinel-2 ports that it was not trained on",
    ),
    data="1,261 tiles of DOTA-v1.0's train, HRSC2016's 616 trainval images, seven Sentinel-2 "
    "ports with drawn boats and clouds, and 93 coasts without ships. It started from ships-nano.",
    credit="DOTA by G.-S. Xia, X. Bai, J. Ding and others (CVPR 2018), in M. Mihajlovic's tiles of "
    f"iSAID by S. W. Zamir and others (2019). {_HRSC_CREDIT} Sentinel-2 labels by the authors of "
    "sen2ships; contains modified Copernicus Sentinel data (2022, 2023). Coasts from Kaggle's "
    '"Ships in Aerial Images".',
    terms="For research only. DOTA is for academic use, the tiles are under CC BY-NC 4.0, and "
    "HRSC2016 and the coasts state no licence that allows more.",
    limits="At 10 m a pixel it misses most dark ships at a quay, and can take a speck for a boat. "
    "It has seen few images between 1 and 10 m, and no infrared, night, ice or heavy cloud.",
)
_SHIPS_SAR = ShippedModel(
    name="ships-sar",
    summary="Ships in radar pictures, and in rasters of amplitude, power or decibels.",
    imagery="radar",
    gsd_range=(1, 15),
    scores=("AP50 0.974 and AP75 0.648 on SSDD's test split",),
    data="916 images of RBox-SSDD's training split, without those that are also test images. It "
    "started from version 0.3.0's ships.",
    credit="SSDD by J. Li, C. Qu and J. Shao (2017), in the release of T. Zhang and others (2021). "
    "The card of ships credits the data of its start.",
    terms="For research only, like ships, from which it started.",
    limits="SSDD's images are small and mostly of open sea, so expect false alarms on land, and "
    "give a mask. It has not been scored on a whole radar scene.",
)

MODELS = {model.name: model for model in (_SHIPS, _SHIPS_SAR, _SHIPS_NANO)}
DEFAULT_MODEL = "ships"
BUNDLED_MODEL = _SHIPS_NANO.path  # what the name "bundled" stands for
