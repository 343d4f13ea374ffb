"""Turns a table's columns into inputs and targets: their kinds, notations and features."""
