# The paper's headline HRSC2016 recipe.
_base_ = [
    "../_base_/rsdb-net.py",
    "../_base_/hrsc.py",
    "../_base_/schedule_3x.py",
    "../_base_/runtime.py",
]

model = dict(roi_head=dict(num_classes=1))
