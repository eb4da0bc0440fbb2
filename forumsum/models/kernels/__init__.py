"""Fused attention kernels behind one interface, and the check that each must pass on a device before it is used."""
