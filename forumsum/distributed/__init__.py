"""Devices, the mesh and its sharding rules, and multi-host collectives."""
