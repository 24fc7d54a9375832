"""Questions about operators, data types and gradients."""
