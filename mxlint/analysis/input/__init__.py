"""Questions about loaders, iterators and data sets."""
