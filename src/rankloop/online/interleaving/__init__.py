"""Merge several rankers' lists into one page, and say whom a click on each position credits."""

from rankloop.online.interleaving.methods import METHODS, choose_method, interleave
from rankloop.online.interleaving.page import Page

__all__ = ["METHODS", "Page", "choose_method", "interleave"]
