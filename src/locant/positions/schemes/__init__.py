"""The built-in schemes, a file for each family. Every file here is loaded, and so registered."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
