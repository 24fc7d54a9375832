"""Questions about nets, tracing and cached graphs."""
