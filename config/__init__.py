"""Shipped model files and node parameters."""
