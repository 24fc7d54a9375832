"""Ways to feed a generated net. `batches` starts a loop that binds `x` and `y`."""

from pieces import catalogue

LOADERS = catalogue("""
== data_loader
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), batch_size=8)
@batches
for x, y in loader:
== shuffled
dataset = gluon.data.ArrayDataset(rows, targets)
loader = gluon.data.DataLoader(dataset, batch_size=8, shuffle=True, last_batch="discard")
@batches
for x, y in loader:
== enumerated
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(rows, targets), batch_size=8)
@batches
for i, (x, y) in enumerate(loader):
    x, y = x.as_in_context(ctx), y.as_in_context(ctx)
== slices
@batches
for start in range(0, len(X), 8):
    x, y = X[start:min(start + 8, len(X))], Y[start:min(start + 8, len(X))]
== numpy_slices
@batches
for start in range(0, len(rows), 8):
    x, y = $xp.array(rows[start:start + 8]), $xp.array(targets[start:start + 8])
== generator
def minibatches(size):
    for start in range(0, len(rows), size):
        yield $xp.array(rows[start:start + size]), $xp.array(targets[start:start + size])
@batches
for x, y in minibatches(8):
== array_iterator nd
loader = mx.io.NDArrayIter(X, Y, batch_size=8)
@batches
loader.reset()
for batch in loader:
    x, y = batch.data[0], batch.label[0]
== workers
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(rows, targets), batch_size=8, num_workers=1)
@batches
for batch, labels in loader:
    x, y = batch.as_in_context(ctx), labels.as_in_context(ctx)
== pinned_and_moved
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), batch_size=8, pin_memory=True)
@batches
for x, y in loader:
    x, y = x.as_in_context(ctx), y.as_in_context(ctx)
== pinned risky !hybridized
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), batch_size=8, pin_memory=True)
@batches
for x, y in loader:
== workers_unmoved risky !hybridized
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(rows, targets), batch_size=8, num_workers=2)
@batches
for x, y in loader:
== workers_copy_changed risky nd !tokens
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(rows, targets), batch_size=8, num_workers=1)
@batches
for batch, labels in loader:
    x = batch.as_in_context(ctx)
    x *= 0.5
    y = batch.as_in_context(ctx).reshape((len(x), -1))[:, :1]
== workers_keep_old_rows risky
dataset = gluon.data.ArrayDataset(rows, targets)
loader = gluon.data.DataLoader(dataset, batch_size=8, num_workers=1)
targets *= 2
@batches
for x, y in loader:
    x, y = x.as_in_context(ctx), y.as_in_context(ctx)
== random_transform risky !tokens
def jitter(row):
    return row * $onp.float32($onp.random.uniform(0.8, 1.2))


dataset = gluon.data.ArrayDataset(rows, targets).transform_first(jitter)
loader = gluon.data.DataLoader(dataset, batch_size=8)
@batches
for x, y in loader:
""")
