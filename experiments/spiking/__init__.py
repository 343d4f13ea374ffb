"""Times `ab.spiking` beside hand-written CUDA and Brian2. `python -m experiments.spiking -h`"""
