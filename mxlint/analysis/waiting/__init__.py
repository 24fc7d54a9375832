"""Questions about waits for the engine."""
