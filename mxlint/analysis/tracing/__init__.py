"""Whether a forward method can be traced into a graph."""
