"""Simulates networks of integrate-and-fire neurons with delayed synapses."""

from april_bp.spiking.activity import Activity
from april_bp.spiking.conversion import SpikingModel, from_model
from april_bp.spiking.network import Network, load

__all__ = ["Activity", "Network", "SpikingModel", "from_model", "load"]
