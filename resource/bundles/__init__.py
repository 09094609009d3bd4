"""Shipped bundles."""
