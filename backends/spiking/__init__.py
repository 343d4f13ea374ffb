"""Simulators of spiking networks: a NumPy reference, and event-driven C++ and CUDA kernels."""
