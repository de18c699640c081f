"""Checks that the devices at hand compute what they should. It needs no data and no download."""
