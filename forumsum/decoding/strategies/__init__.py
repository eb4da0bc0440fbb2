"""Decoding strategies, which pick the next tokens on the device. `base` has the contract."""
