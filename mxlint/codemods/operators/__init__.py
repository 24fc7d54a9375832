"""The fixes of the rules about operators and gradients."""
