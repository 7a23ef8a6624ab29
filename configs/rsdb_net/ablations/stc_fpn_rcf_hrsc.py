_base_ = "stc_efpn_rcf_hrsc.py"

model = _base_.parts.fpn
