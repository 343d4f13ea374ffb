"""Classification and regression on a table."""
