"""The driver's half of the isolation. The other half starts in `probe/confinement.py`."""
