"""A trained net as users hold it: its answers, its report, and its files."""
