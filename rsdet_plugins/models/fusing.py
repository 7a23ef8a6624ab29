"""A copy of a model that predicts the same with less work.

The model is run once on a small image, to see what its own code really does. Whatever that shows
to be linear is joined, and the copy is then compared with the model.
"""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import BBoxHead
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rsdet_plugins.compat.edits import first_hooked, is_plain
from rsdet_plugins.compat.fast_forms.depthwise import FastDepthwise
from rsdet_plugins.models.detr.head import RTDETRHead
from rsdet_plugins.models.layers.conv import ConvNorm, RepConv
from rsdet_plugins.ops.activations import Activation, add_bias_
from rsdet_plugins.ops.norms import absorb_norm

logger = logging.getLogger("rsdet")
_CONVS = (nn.Conv2d, FastDepthwise)
_ACTIVATIONS: dict[type, Activation] = {nn.ReLU: "relu", nn.SiLU: "silu"}
_TRIAL_SIDE = 64
_TOLERANCE = 0.01  # of a map's norm: far above rounding, also in TF32, and far below any edit


class ConvActivation(nn.Conv2d):
    """A convolution whose bias and activation are one kernel. A built Conv2d gets this class."""

    shift: nn.Parameter  # its bias, under a name that the convolution itself does not read
    activation: Activation

    @classmethod
    def convert(cls, conv: Any, activation: Activation) -> None:
        """Changes a Conv2d with a bias in place."""
        conv.__class__ = cls
        conv.shift = conv.bias
        conv.bias = None
        conv.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return add_bias_(super().forward(input), self.shift, self.activation)


class _Observer(TorchFunctionMode):
    """Notes who reads each tensor. All are kept alive meanwhile, so that ids stay unique."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: list[Any] = []
        self.reads: Counter[int] = Counter()
        self.kernel_of: dict[int, int] = {}  # a convolution's output -> its kernel
        self.normalised: dict[int, list[int]] = defaultdict(list)  # a running mean -> its inputs
        self.autocast_reads: Counter[int] = Counter()  # by convolutions and linear layers
        self.autocast_dtype: torch.dtype | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        gives_tensor = any(isinstance(leaf, Tensor) for leaf in tree_leaves(result))
        if not gives_tensor and func is not Tensor.__setitem__:
            return result  # only asked for a shape or the like
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        self.alive += [tensors, result]
        self.reads.update(map(id, tensors))
        if func is F.conv2d and len(args) > 1:
            self.kernel_of[id(result)] = id(args[1])
        if func is F.batch_norm and len(args) > 1:
            self.normalised[id(args[1])].append(id(args[0]))
        if func in (F.conv2d, F.linear) and torch.is_autocast_enabled(result.device.type):
            self.autocast_reads.update(map(id, tensors))
            self.autocast_dtype = result.dtype
        return result


def _run_networks(model: Any, with_autocast: bool) -> list[Tensor]:
    """Runs every network once, and returns those outputs that change smoothly with the weights."""

    def call(network: nn.Module, x: Any) -> Any:
        # Precision is set by hooks, which calling `forward` itself passes by.
        return network(x) if with_autocast else network.forward(x)

    weight = next(model.parameters())
    device, dtype = weight.device, weight.dtype
    shape, generator = (1, _TRIAL_SIDE, _TRIAL_SIDE, 3), torch.Generator().manual_seed(0)
    levels = torch.randn(shape, generator=generator).to(device, dtype).permute(0, 3, 1, 2)
    for name in ("backbone", "neck"):
        if getattr(model, name, None) is not None:
            levels = call(getattr(model, name), levels)
    outputs = [levels]
    for head in model.children():
        if isinstance(head, RTDETRHead):
            outputs.append(call(head, levels).token_logits)
        elif isinstance(head, BaseDenseHead):
            outputs.append(call(head, levels))
    for head in model.modules():
        if isinstance(head, BBoxHead):
            pooled = torch.ones(1, head.in_channels, *head.roi_feat_size, dtype=dtype)
            outputs.append(call(head, pooled.to(device)))
    return [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor)]


def _observe(model: nn.Module, with_autocast: bool, observer: _Observer | None = None) -> _Observer:
    with observer or _Observer() as observer:
        outputs = _run_networks(model, with_autocast)
    observer.reads.update(map(id, outputs))
    return observer


def _convs_by_kernel(model: nn.Module) -> dict[int, Any]:
    return {id(conv.weight): conv for conv in model.modules() if is_plain(conv, *_CONVS)}


def _only_source(seen: _Observer, convs: dict[int, Any], tensors: list[int]) -> Any:
    """The convolution that made all of `tensors` and nothing else, or None."""
    kernels = {seen.kernel_of.get(tensor) for tensor in tensors}
    conv = convs.get(kernels.pop() or 0) if len(kernels) == 1 else None
    return conv if conv is not None and seen.reads[id(conv.weight)] == len(tensors) else None


def _absorb_norms(model: Any, spared: Callable[[str], bool]) -> set[nn.Module]:
    """Moves each BatchNorm into its convolution, if the two work only with each other.

    Returns those convolutions.
    """
    seen = _observe(model, with_autocast=False)
    convs = _convs_by_kernel(model)
    changed: set[nn.Module] = set()
    for name, norm in list(model.named_modules(remove_duplicate=False)):
        if not is_plain(norm, nn.BatchNorm2d, BatchNormAct2d) or norm.training or spared(name):
            continue
        inputs = seen.normalised.get(id(norm.running_mean), [])
        conv = _only_source(seen, convs, inputs)
        if conv is None or seen.reads[id(norm.running_mean)] != len(inputs):
            continue
        if any(seen.reads[tensor] != 1 for tensor in inputs):
            continue
        if conv not in changed:  # a layer may stand under two names
            kernel, bias = absorb_norm(conv.weight, conv.bias, norm)
            conv.weight.copy_(kernel)
            conv.bias = nn.Parameter(bias)
            changed.add(conv)
        rest = nn.Sequential(*norm.children()) if any(norm.children()) else nn.Identity()
        model.set_submodule(name, rest.eval())
    return changed


def _absorb_activations(model: Any, normalised: set[nn.Module]) -> None:
    """Moves each ReLU or SiLU into its convolution, if the two work only with each other.

    The `normalised` convolutions get the kernel for their bias even without one.
    """
    seen = _Observer()
    inputs: dict[nn.Module, list[int]] = defaultdict(list)
    read_before: set[int] = set()

    def note(activation: nn.Module, args: Any) -> None:
        inputs[activation].append(id(args[0]))
        if seen.reads[id(args[0])]:
            read_before.add(id(args[0]))

    activations = [module for module in model.modules() if is_plain(module, *_ACTIVATIONS)]
    hooks = [activation.register_forward_pre_hook(note) for activation in activations]
    _observe(model, with_autocast=False, observer=seen)
    for hook in hooks:
        hook.remove()
    convs = _convs_by_kernel(model)
    absorbed = set()
    for activation, tensors in inputs.items():
        conv = _only_source(seen, convs, tensors)
        if conv is None or conv.bias is None:
            continue
        # Whoever reads a tensor after an activation in place gets its result anyway.
        is_read_later = not activation.inplace and any(seen.reads[t] != 1 for t in tensors)
        if read_before.isdisjoint(tensors) and not is_read_later:
            ConvActivation.convert(conv, _ACTIVATIONS[type(activation)])
            absorbed.add(activation)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in absorbed:
            model.set_submodule(name, nn.Identity().eval())
        elif is_plain(module, *_CONVS) and module in normalised:
            ConvActivation.convert(module, "none")


def _narrow_weights(model: nn.Module) -> None:
    """Keeps in half precision those weights that autocast would convert again for every image."""
    seen = _observe(model, with_autocast=True)
    for layer in model.modules():
        if is_plain(layer, *_CONVS, ConvActivation, nn.Linear):
            weights = [w for w in (layer.weight, layer.bias) if w is not None]
            if all(0 < seen.autocast_reads[id(w)] == seen.reads[id(w)] for w in weights):
                layer.to(seen.autocast_dtype)


@torch.no_grad()
def fused_copy(
    model: nn.Module, spared: Callable[[str], bool] = lambda name: False, for_kernels: bool = False
) -> Any:
    """A copy in eval mode, with BatchNorms and RepConv's branches inside their convolutions.

    Args:
        model: A detector in eval mode. It is not changed.
        spared: Given a BatchNorm's name, whether to leave it as it is.
        for_kernels: Whether activations join their convolutions too, which pays only with Triton.

    Returns:
        The copy; or `model` itself if it has hooks, or if a copy does not compute the same.
    """
    if hooked := first_hooked(model):
        logger.info(f"'{hooked}' has a hook, so the model predicts without fused layers.")
        return model
    try:
        fused = copy.deepcopy(model)
        for module in list(fused.modules()):
            if is_plain(module, RepConv):
                module.fuse()  # type: ignore[operator]
        normalised = _absorb_norms(fused, spared)
        if for_kernels:
            _absorb_activations(fused, normalised)
        for module in fused.modules():
            if is_plain(module, ConvNorm, RepConv) and is_plain(
                module.activation, nn.SiLU, nn.ReLU
            ):
                module.activation.inplace = True  # type: ignore[union-attr]
        outputs = (_run_networks(twin, with_autocast=False) for twin in (model, fused))
        pairs = zip(*outputs, strict=True)
        if not all((got - plain).norm() <= _TOLERANCE * plain.norm() for plain, got in pairs):
            raise ValueError("the outputs differ")
        _narrow_weights(fused)
    except Exception as error:  # a user's model may not take the trial image, or be copied at all
        logger.info(f"The model predicts without fused layers, since trying them failed: {error}")
        return model
    return fused.requires_grad_(False)
