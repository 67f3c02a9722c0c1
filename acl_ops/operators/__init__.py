"""One file for each family of operators. Importing a file registers its definitions."""

import importlib
import pkgutil

from acl_ops.definition import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
