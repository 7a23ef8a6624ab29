"""What the fast forms share."""

from typing import Any

import torch
from torch import Tensor, nn


def predicts_on_cpu(module: nn.Module, x: Tensor) -> bool:
    is_eager = not torch.compiler.is_compiling()
    return x.is_cpu and is_eager and not (module.training or torch.is_grad_enabled())


class FastPath(nn.Module):
    """Never constructed: a built module of the last base class is given this class instead."""

    @classmethod
    def plain_class(cls) -> Any:
        return cls.__bases__[-1]

    @staticmethod
    def fits(module: Any) -> bool:
        """Whether this form covers the module's options."""
        return True
