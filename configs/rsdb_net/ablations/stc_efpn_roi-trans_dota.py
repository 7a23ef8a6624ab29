_base_ = "stc_efpn_rcf_dota.py"

model = _base_.parts.roi_trans
