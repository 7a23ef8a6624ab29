"""Stands in for mmcv's compiled module where there is none, so that MMRotate imports.

rsdet.pth loads this when Python starts, which is why it is tiny and outside the package: MMRotate
then imports before the plugin as well as after it. A compiled mmcv is always found first.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class _MissingExtension(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: object, **kwargs: object) -> None:
            if "rsdet_plugins" not in sys.modules:
                raise NotImplementedError(
                    f"mmcv has no compiled op '{name}'. Import rsdet_plugins to use its ops."
                )
            raise NotImplementedError(
                f"This model needs the op '{name}', which rsdet does not provide. Install a "
                "compiled mmcv (https://onedl-mmcv.readthedocs.io) and it will be used for it."
            )

        return missing


class _LastResort:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "mmcv._ext" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MissingExtension(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(_LastResort())
