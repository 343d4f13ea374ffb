"""Turns files, frames and arrays into a `Table`. `detection.READERS` lists the file formats."""
