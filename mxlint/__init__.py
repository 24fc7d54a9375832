"""Find slow Apache MXNet code, fix it, and measure the gain."""
