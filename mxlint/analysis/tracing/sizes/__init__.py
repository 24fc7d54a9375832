"""How a forward method can do without the shapes of its arrays, which a graph does not know."""
