# The whole of RSDB-Net.
_base_ = ["../rsdb-net_1x_dota.py", "_parts.py"]
