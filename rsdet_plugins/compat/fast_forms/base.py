"""What the fast forms of stock modules share."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rsdet_plugins.compat.edits import user_methods


def noise(*shape: int) -> Tensor:
    """Float64 noise that leaves the process's random state alone."""
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


class FastForm(nn.Module):
    """Never constructed: a built module of the last base class is given this class instead."""

    if TYPE_CHECKING:  # the stock class has the attributes, and no types

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def stock_class(cls) -> Any:
        """The class that this one stands in for."""
        return cls.__bases__[-1]

    @staticmethod
    @abstractmethod
    def covers(module: Any) -> bool:
        """Whether the fast form computes the same, with this module's options and children."""

    @staticmethod
    @abstractmethod
    def trial_inputs(module: Any) -> tuple:
        """Small float64 arguments on which to compare the two forms."""

    @abstractmethod
    def fast_forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes and returns what the stock `forward` does."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The fast form, unless the module has been edited since it got this class."""
        # torch.compile cannot trace the check, and joins the stock form's kernels itself.
        if not (torch.compiler.is_dynamo_compiling() or user_methods(self)) and self.covers(self):
            return self.fast_forward(*args, **kwargs)
        return self.stock_class().forward(self, *args, **kwargs)
