"""The papers' modules. They sit in MMEngine's root registry, so every scope finds them."""

from rsdet_plugins.models.backbones.stc import FCCM, STCBackbone
from rsdet_plugins.models.dense_heads.mrpn import MRPN
from rsdet_plugins.models.necks.efpn import eFPN
from rsdet_plugins.models.roi_heads.mroi import MRoI
from rsdet_plugins.models.roi_heads.rcf_head import RCFHead

__all__ = ["FCCM", "MRPN", "MRoI", "RCFHead", "STCBackbone", "eFPN"]
