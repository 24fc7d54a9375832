"""Bindings and effects: what names mean, where values go, and what may change them."""
