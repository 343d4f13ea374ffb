"""The `april-bp` command line: a file for each command, and `app` to join them."""
