_base_ = "stc_efpn_roi-trans_dota.py"

model = _base_.parts.swin
