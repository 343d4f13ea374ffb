"""The jobs that users bring."""
