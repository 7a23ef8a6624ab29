"""Tells whether a user has edited a module, so that no speed-up bypasses their change.

A fast form that skips a module's own code may be taken only while `is_plain` holds for it.
"""

import inspect
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_modules

_LIBRARIES = ("torch", "mmengine", "mmcv", "mmdet", "mmrotate", "timm", "rsdet_plugins")
_HARMLESS_PACKAGES = (*_LIBRARIES, "builtins", "collections", "types", "typing")
_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


@cache
def _is_library_file(name: str) -> bool:
    path = Path(name)
    if path.parent == Path(sysconfig.get_path("stdlib")):  # decorators such as contextmanager
        return True
    packages = [sys.modules[library] for library in _LIBRARIES if library in sys.modules]
    return any(path.is_relative_to(package.__path__[0]) for package in packages)


def _is_users_code(value: Any) -> bool:
    """Whether `value` is a function, or something like one, that no library of the stack wrote."""
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        value = value.__func__
    if inspect.isfunction(value):
        return not _is_library_file(value.__code__.co_filename)
    package = type(value).__module__.partition(".")[0]
    return callable(value) and not inspect.isclass(value) and package not in _HARMLESS_PACKAGES


# Each class's attributes as last seen, and which of them were a user's. Layers ask on every call.
_seen_classes: dict[type, tuple[dict[str, Any], set[str]]] = {}


def _user_methods_of_class(cls: type) -> set[str]:
    attributes, names = _seen_classes.get(cls, ({}, set()))
    if list(map(id, vars(cls).values())) != list(map(id, attributes.values())):
        names = {name for name, value in vars(cls).items() if _is_users_code(value)}
        _seen_classes[cls] = dict(vars(cls)), names
    return names


def user_methods(part: Any) -> set[str]:
    """The names of the methods that a user has given `part`, in a subclass or by a patch."""
    functions = [name for name, value in vars(part).items() if callable(value)]
    names = {name for name in functions if callable(getattr(type(part), name, None))}
    for cls in type(part).__mro__:
        if cls not in (nn.Module, object):
            names |= _user_methods_of_class(cls)
    return names


def replaced_stock_methods(part: Any) -> set[str]:
    """The methods of `part`'s stock base class that a patch, a subclass or rsdet itself replaces.

    A researcher may as well edit rsdet's own classes, so those count here.
    """
    classes = type(part).__mro__
    stock = next(cls for cls in classes if cls.__module__.startswith(("mmdet.", "mmrotate.")))
    names = user_methods(part).union(*(vars(cls) for cls in classes[: classes.index(stock)]))
    return {name for name in names if inspect.isfunction(getattr(stock, name, None))}


def has_user_hooks(module: nn.Module) -> bool:
    """Whether a hook runs with this module. Our own, which set its precision, do not count."""
    for table in _HOOK_TABLES:
        if getattr(torch_modules, f"_global{table}"):
            return True
        hooks = vars(module)[table]
        if hooks and any(not getattr(hook, "is_rsdet_hook", False) for hook in hooks.values()):
            return True
    return False


def is_plain(part: Any, *types: type) -> bool:
    """Whether `part` is exactly one of `types`, with no patched method and no hook.

    torch.compile cannot trace that check, so it gets every module as written.
    """
    if torch.compiler.is_dynamo_compiling() or type(part) not in types or user_methods(part):
        return False
    return not (isinstance(part, nn.Module) and has_user_hooks(part))


def first_hooked(model: nn.Module) -> str | None:
    """The name of a module or a parameter of `model` that has a user's hook, if one has."""
    for name, module in model.named_modules():
        if has_user_hooks(module):
            return name or type(model).__name__
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            return name
    return None
