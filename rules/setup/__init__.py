"""Setup that is repeated, or that slows what follows."""
