"""One file per rule, one folder per family. The engine finds them by walking this package."""
