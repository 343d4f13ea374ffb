"""What a net is: its layers, topology, parameters and objective, and backprop through them."""
