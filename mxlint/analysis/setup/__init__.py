"""Questions about setup, settings and timing."""
