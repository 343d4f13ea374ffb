"""The test suite. It is a package so that tests can share helper modules."""
