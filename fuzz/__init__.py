"""Feeds our parsers with atheris. Any bytes must give data or one of our errors, and quickly."""
