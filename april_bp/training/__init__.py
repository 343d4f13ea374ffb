"""How a net learns. An epoch goes from `trainer`, by way of `fit`, to `loop` and a backend."""
