"""The papers' modules. They sit in MMEngine's root registry, so every scope finds them."""

from rsdet_plugins.models.backbones.fatnet import C2fFATNet
from rsdet_plugins.models.backbones.resnet_vd import ResNetVD
from rsdet_plugins.models.backbones.stc import FCCM, STCBackbone
from rsdet_plugins.models.backbones.timm_backbone import TimmBackbone
from rsdet_plugins.models.dense_heads.mrpn import MRPN
from rsdet_plugins.models.detr.detector import RTDETR
from rsdet_plugins.models.detr.head import RTDETRHead
from rsdet_plugins.models.layers.attention import AIFI
from rsdet_plugins.models.layers.etb import ETB
from rsdet_plugins.models.necks.ccff import CCFF, S2CCFF
from rsdet_plugins.models.necks.efpn import eFPN
from rsdet_plugins.models.necks.fpn_p0 import FPNP0
from rsdet_plugins.models.roi_heads.mroi import MRoI
from rsdet_plugins.models.roi_heads.rcf_head import RCFHead

__all__ = [
    "AIFI",
    "CCFF",
    "ETB",
    "FCCM",
    "FPNP0",
    "MRPN",
    "RTDETR",
    "S2CCFF",
    "C2fFATNet",
    "MRoI",
    "RCFHead",
    "RTDETRHead",
    "ResNetVD",
    "STCBackbone",
    "TimmBackbone",
    "eFPN",
]
