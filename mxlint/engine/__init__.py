"""Discovery, settings, the cache, running rules and suppression."""
