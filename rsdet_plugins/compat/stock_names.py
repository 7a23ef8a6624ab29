"""Lets a class take a stock class's registered name without taking away what that class can do."""

import inspect
import logging
from abc import ABCMeta
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

from rsdet_plugins.errors import InputError

logger = logging.getLogger("rsdet")
_is_strict = ContextVar("is_strict", default=False)


@contextmanager
def strict_checks() -> Iterator[None]:
    """What is built within this block raises our errors, also for input that stock code takes.

    rsdet's own runs use it. Another program that only imports the plugin must go on working.
    """
    token = _is_strict.set(True)
    try:
        yield
    finally:
        _is_strict.reset(token)


def argument_names(target: Any) -> set[str]:
    """Return the names of what a class takes, with what it passes on to its bases."""
    names: set[str] = set()
    for cls in inspect.getmro(target) if inspect.isclass(target) else ():
        if "__init__" in vars(cls):
            parameters = inspect.signature(vars(cls)["__init__"]).parameters.values()
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                break
    return names - {"self"}


def stock_instead(stock_class: type, arguments: Mapping[str, Any], objection: InputError) -> Any:
    """Build the stock class where ours has objected. If that fails too, raise the clearer error."""
    try:
        built = stock_class(**arguments)
    except Exception:  # stock code checks little, and so can fail in any way
        raise objection from None
    logger.warning(f"Using MMRotate's own {stock_class.__name__}. rsdet's refuses: {objection}")
    return built


class _MayBuildStock(ABCMeta):
    """A metaclass, since only that sees an error in `__init__` and can return another object."""

    def __call__(cls: Any, *args: Any, **arguments: Any) -> Any:
        stock_class = vars(cls).get("stock_class")
        if not stock_class or args or not set(arguments) <= argument_names(stock_class):
            return super().__call__(*args, **arguments)
        if feature := cls.stock_only_feature(arguments):
            logger.warning(f"Using MMRotate's own {cls.__name__}, as only it offers {feature}.")
            return stock_class(**arguments)
        if _is_strict.get():
            return super().__call__(**arguments)
        try:
            built = super().__call__(**arguments)
        except InputError as objection:
            return stock_instead(stock_class, arguments, objection)
        built.stock_arguments = arguments
        return built


class ReplacesStock(metaclass=_MayBuildStock):
    """A base for a class that is registered in place of `stock_class`, but does not derive from it.

    A config that has only the stock class's arguments builds the stock class in two cases: if it
    asks for something that only the stock class offers, and, outside `strict_checks`, if only the
    stock class accepts its input. A subclass that names no `stock_class` is always itself.

    Attributes:
        stock_arguments: Set if the stock class may still take over after an error.
    """

    stock_class: ClassVar[type]
    stock_arguments: Mapping[str, Any] | None = None

    @classmethod
    def stock_only_feature(cls, arguments: Mapping[str, Any]) -> str | None:
        """Return, in words, what these stock arguments ask for that this class lacks, or None."""
        raise NotImplementedError
