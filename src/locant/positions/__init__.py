"""Position schemes. Importing a family's file registers its schemes."""

from locant.positions import absolute, shaw

__all__ = ["absolute", "shaw"]
