"""Position schemes: the interface, the registry and the strings that choose them."""

from locant.positions import schemes as schemes
