"""Cutting a program that has steps into pure regions, which are then combined and planned one by one."""

from lanewise.regions.cut import Cut, Hand, Region, cut

__all__ = ["Cut", "Hand", "Region", "cut"]
