"""Encoder, pooling and head, and the devices that they run on."""
