_base_ = "ssdd.py"

from entrants import use_imagenet_backbone

use_imagenet_backbone(_base_)
