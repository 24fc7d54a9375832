CACHE_BY_CONTENT = '''
def {name}(layers, max_bytes=2 ** 30):
    """Make frozen layers run once for each distinct sample, while its features fit in memory."""
    kept = {}

    def features_of(x):
        keys = [(row.shape, {sha1}(row.tobytes()).digest()) for row in x.asnumpy()]
        if all(key in kept for key in keys):
            rows = {stack}([kept[key] for key in keys])
            return {array}(rows, dtype=rows.dtype).{move}
        with {pause}():
            features = layers(x)
        rows = features.asnumpy()
        if (len(kept) + len(rows)) * max(rows[0].nbytes, 1024) <= max_bytes:
            kept.update(zip(keys, [row.copy() for row in rows]))
        return features

    return features_of
'''
LOADER_BY_INDEX = '''
class {name}(object):
    """A loader's batches with features in place of the data, computed once if they all fit."""

    def __init__(self, loader, layers, max_bytes=2 ** 30):
        self._loader, self._layers, self._max_bytes = loader, layers, max_bytes
        self._kept, self._fits = {}, True

    def __len__(self):
        return len(self._loader)

    def __iter__(self):
        if self._fits:
            return (self._batch(indices) for indices in self._loader._batch_sampler)
        return ([self._layers(batch[0])] + list(batch[1:]) for batch in self._loader)

    def _batch(self, indices):
        dataset, stack = self._loader._dataset, {batchify}
        if all(index in self._kept for index in indices):
            return stack([self._kept[index] for index in indices])
        batch = stack([tuple(dataset[index]) for index in indices])
        batch[0] = self._layers(batch[0])
        rows = list(zip(*[each.asnumpy() for each in batch]))
        self._fits = len(dataset) * sum(each.nbytes for each in rows[0]) <= self._max_bytes
        if self._fits:
            self._kept.update(zip(indices, [tuple(each.copy() for each in row) for row in rows]))
        return batch
'''
