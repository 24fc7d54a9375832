"""The part of verify that runs inside the user's interpreter: Python 3.6+, MXNet and NumPy only."""
