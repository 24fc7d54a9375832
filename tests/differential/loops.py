"""What generated loops do, with the patterns that the fixable rules look for.

The slots of a training loop, in order: `setup`, `epoch_start`, `step_start`, the update,
`step_end`, `jump`, `loop_else`, `epoch_end` and `finish`. `top` is at module level.
"""

from pieces import catalogue

UPDATES = catalogue("""
== one_loss !heads
with autograd.record():
    loss = loss_fn(net(x), y)
loss.backward()
trainer.step(x.shape[0])
== mean_loss !heads
with autograd.record():
    output = net(x)
    loss = loss_fn(output, y).mean()
    loss.backward()
trainer.step(1)
== clipped !heads !early_np
with autograd.record():
    loss = loss_fn(net(x), y)
loss.backward()
grads = [p.grad() for p in net.collect_params().values() if p.grad_req != "null"]
gluon.utils.clip_global_norm(grads, 2.0)
trainer.step(8)
== two_passes !heads
with autograd.record():
    loss = loss_fn(net(x), y) + 0.1 * loss_fn(net(x[::-1]), y)
loss.backward()
trainer.step(8)
== summed_heads heads
with autograd.record():
    output, value = net(x)
    loss = loss_fn(output, y) + loss_fn(value, -y)
loss.backward()
trainer.step(8)
== backward_for_each_head risky heads
with autograd.record():
    loss = loss_fn(net(x)[0], y)
loss.backward()
with autograd.record():
    value_loss = loss_fn(net(x)[1], -y)
value_loss.backward()
trainer.step(8)
== idle_head risky heads
with autograd.record():
    output, _ = net(x)
    loss = loss_fn(output, y)
loss.backward()
trainer.step(8, ignore_stale_grad=True)
== kept_gradients risky !heads !static !early_np
weights = [p.data() for p in net.collect_params().values() if p.grad_req != "null"]
with autograd.record():
    loss = loss_fn(net(x), y)
grads = autograd.grad(loss, weights)
for weight, grad, old in zip(weights, grads, previous or grads):
    weight -= 0.004 * (2 * grad - old)
previous = grads
@setup
previous = None
net(X)
== sometimes_weighted risky !heads
with autograd.record():
    output = net(x)
    loss = loss_fn(output, y, $xp.ones_like(y) * 0.5) if step % 2 else loss_fn(output, y)
loss.backward()
trainer.step(8)
== accumulated !heads
with autograd.record():
    loss = loss_fn(net(x), y)
loss.backward()
if step % 2 == 0:
    trainer.step(16)
    $parameters.zero_grad()
@setup
for param in net.collect_params().values():
    if param.grad_req != "null":
        param.grad_req = "add"
== teacher !heads
with autograd.record():
    loss = loss_fn(net(x), (y + soft_target(x)) / 2)
loss.backward()
trainer.step(8)
@setup
teacher = build_net()
soft_target = lambda batch: teacher(batch).detach()
== backward_twice risky heads
with autograd.record():
    output, value = net(x)
    loss, value_loss = loss_fn(output, y), loss_fn(value, -y)
loss.backward(retain_graph=True)
value_loss.backward()
trainer.step(8)
""")

IN_TRAINING = catalogue("""
== running_total
@epoch_start
total = 0.0
@step_end
total += loss.mean().$item()
@epoch_end
print("epoch %d: loss %.4f" % (epoch, total))
== history
@setup
losses = []
@step_end
losses.append(loss.mean().$item())
@finish
print(len(losses), "%.4f" % $onp.mean(losses))
== moving_average
@setup
smooth = 0.0
@step_end
current = loss.mean().$item()
smooth = 0.9 * smooth + 0.1 * current
@finish
print(f"smoothed {smooth:.4f}")
== periodic_log
@setup
window_sum = 0.0
@step_end
window_sum += loss.sum().$item()
if step % 10 == 0:
    print("step %d: %.4f" % (step, window_sum))
    window_sum = 0.0
== history_file
@setup
curve = []
@step_end
curve.append(float(loss.asnumpy().mean()))
@finish
with open("curve.json", "w") as file:
    json.dump(curve, file)
== wait_every_step
@step_end
$waitall()
== total_seen_by_closure risky
@setup
recent = []
describe = lambda: "%d losses, sum %.4f" % (len(recent), sum(recent))
@step_end
recent.append(loss.mean().$item())
if step % 5 == 0:
    print(describe())
== total_seen_by_alias risky
@setup
errors = []
logs = {"errors": errors}
@step_end
errors.append(loss.mean().$item())
if step % 7 == 0:
    print(len(logs["errors"]))
== total_of_reused_array risky
@setup
buffer, drift = $xp.zeros((1,)), 0.0
@step_end
buffer[:] = loss.mean().detach()
drift += buffer.$item()
@finish
print("%.4f" % drift)
== total_with_changing_weight risky
@setup
weighted, factor = 0.0, [1.0]
@step_end
weighted += loss.mean().$item() * factor[0]
factor[0] *= 0.9
@finish
print("%.4f" % weighted)
== total_of_parameter risky
@setup
trace = []
@step_end
trace.append(list(net.collect_params().values())[-1].data().asnumpy())
@finish
print("%.4f" % $onp.std(trace))
== meter risky
@top
class Meter:
    def __init__(self):
        self.total = 0.0

    def __str__(self):
        return "%.4f" % self.total
@setup
meter = Meter()
@step_end
meter.total += loss.mean().$item()
if step % 6 == 0:
    print(meter)
== constant_array
@step_start
shift = $xp.array([0.25])
y = y - shift
== constant_loss
@step_start
penalty = gluon.loss.L1Loss()
y = y + 0.1 * penalty(y, y * 0).reshape((-1, 1))
== array_from_list risky
@setup
levels = [0.1, 0.2]
@step_start
level = $xp.array([levels[0]])
y = y + level
@step_end
levels.reverse()
== array_from_alias risky
@setup
options = {"offset": 0.5}
current_options = options
@step_start
offset = $xp.full((1,), options["offset"])
y = y + offset
@step_end
current_options["offset"] *= 0.8
== array_from_property risky
@top
class Schedule:
    steps = 0

    @property
    def level(self):
        return 0.9 ** self.steps

    def advance(self):
        self.steps += 1
@setup
schedule = Schedule()
@step_start
sigma = $xp.full((1,), schedule.level)
y = y + sigma
@step_end
schedule.advance()
== array_from_global risky
@top
margin = 1.0


def shrink_margin():
    global margin
    margin *= 0.8
@step_start
gap = $xp.full((1,), margin)
y = y + gap
@step_end
shrink_margin()
== array_written_through_view risky
@step_start
bias = $xp.zeros((1, 1))
view = bias.reshape((-1,))
view += 0.1
y = y + bias
== hybridize_every_step hybridized
@step_start
net.hybridize()
== hybridize_after_change risky hybridized scale
@step_start
$block.scale *= 0.95
net.hybridize()
== timed_epoch
@epoch_start
began = time.time()
@epoch_end
print("took %.3f s" % (time.time() - began))
== last_loss
@epoch_end
print("%.4f" % loss.mean().$item())
== decay_rate
@epoch_end
trainer.set_learning_rate(trainer.learning_rate * 0.5)
== optimizer_states
@finish
trainer.save_states("trainer.states")
== child_hook risky eager
@setup
seen = []
$first.register_forward_hook(lambda block, inputs, output: seen.append(1))
@finish
print(len(seen), "calls")
== net_hook risky eager
@setup
sizes = []
handle = net.register_forward_pre_hook(lambda block, inputs: sizes.append(len(inputs)))
@finish
handle.detach()
print(len(sizes), "calls")
== keep_best
@setup
best = float("inf")
@step_end
latest = loss.mean().$item()
if latest < best * 0.8:
    best = latest
    net.save_parameters("best.params")
== checkpoint_every_few_steps risky
@step_end
if step % 6 == 0:
    net.save_parameters("step-%d.params" % step)
== total_with_step risky
@setup
records = []
@step_end
records.append((step, trainer.learning_rate, float(loss.mean().$item())))
trainer.set_learning_rate(trainer.learning_rate * 0.98)
@finish
print("\\n".join("%d %.4f %.4f" % record for record in records))
== total_read_through_locals risky
@setup
seen_loss = 0.0
@step_end
seen_loss += loss.mean().$item()
if step % 7 == 0:
    print("{seen_loss:.4f}".format(**locals()))
== loss_scaled_after_read risky
@setup
raw_sum = 0.0
@step_end
shown = loss.detach() + 0
raw_sum += shown.asnumpy().sum()
shown *= 0.5
@finish
print("%.4f" % raw_sum)
== log_file risky
@setup
log = open("train.log", "w", buffering=1)
@step_end
log.write("%.4f\\n" % loss.mean().$item())
if step % 4 == 0:
    log.write("checkpoint\\n")
== random_array risky
@step_start
noise = $xp.array([random.random()])
y = y + noise
== array_from_iterator risky
@setup
offsets = iter(range(100))
@step_start
drift_now = $xp.array([next(offsets) / 50])
y = y + drift_now
== array_from_numpy_buffer risky
@setup
host = $onp.zeros(1, dtype="float32")
@step_start
device = $xp.array(host)
y = y + device
@step_end
$onp.add(host, 0.05, out=host)
== array_changed_by_helper risky
@top
def nudge(array):
    array += 0.1
    return array
@step_start
base = $xp.zeros((1,))
y = y + nudge(base)
""")

JUMPS = catalogue("""
== skip_batch
@step_start
if step % 5 == 4:
    continue
== break_epoch
@jump
if step % 11 == 0:
    break
== stop_both_loops
@jump
if step >= 13:
    break
@loop_else
continue
@last
break
== break_in_else
@jump
if step == 5:
    break
@loop_else
break
== return_early function
@jump
if step == 13:
    return
== exception +guarded
@jump
if step == 13:
    raise KeyboardInterrupt
== exit_program
@jump
if step == 13:
    net.save_parameters("last.params")
    sys.exit(0)
""")

# Whole loops that only run the net.
INFERENCE = catalogue("""
== evaluate
error = 0.0
$batches
    error += loss_fn(net(x)$out, y).sum().$item()
print("error %.4f" % error)
== count_right
right = seen = 0
$batches
    right += (net(x)$out * y > 0).astype("float32").sum().$item()
    seen += len(y)
print("%d of %d" % (right, seen))
== collect
predictions = []
$batches
    predictions.append(net(x)$out.asnumpy())
$onp.save("predictions.npy", $onp.concatenate(predictions))
== never_waits
outputs = []
$batches
    outputs.append(net(x)$out)
print("%.4f" % $concat(outputs).sum().$item())
== long_stream
for index in range(100):
    scores = net($xp.array(rows[index % 50:index % 50 + 4]))$out
print("%.4f" % scores.sum().$item())
== growing
found = None
$batches
    part = net(x)$out
    found = part if found is None else $concat([found, part])
print(found.shape, "%.4f" % found.sum().$item())
== growing_from_first
gathered = net(X[:2])$out
$batches
    gathered = $concat([gathered, net(x)$out])
$onp.save("gathered.npy", gathered.asnumpy())
== growing_from_buffer risky
kept, slot = $xp.zeros((1, 1)), $xp.zeros((1, 1))
$batches
    slot[:] = net(x)$out.mean()
    kept = $concat([kept, slot])
$onp.save("kept.npy", kept.asnumpy())
== growing_interrupted risky
stacked = $xp.zeros((1, 1))
try:
    $batches
        stacked = $concat([stacked, net(x)$out])
        if random.random() < 0.2:
            raise StopIteration
except StopIteration:
    pass
print(stacked.shape)
== one_by_one
for index in range(25):
    print("%.4f" % net(X[index:index + 1])$out.sum().$item())
== stopwatch
began = time.time()
for _ in range(20):
    result = net(X[:8])$out
print("took %.4f s" % (time.time() - began))
print("%.4f" % result.sum().$item())
== hybridize_each_batch hybridized
$batches
    net.hybridize()
    print("%.4f" % net(x)$out.sum().$item())
== cast_each_batch !recurrent
$batches
    net.cast("float32")
    print("%.4f" % net(x)$out.sum().$item())
== serve_then_load risky recurrent
net(X)
net.save_parameters("first.params")
for version in range(2):
    for index in range(15):
        print("%.4f" % net(X[index:index + 1])$out.sum().$item())
    for param in net.collect_params().values():
        param.set_data(param.data() * 0.5)
== serve recurrent
def predict(sample):
    return net(sample)$out.asnumpy()

for index in range(30):
    print("%.4f" % predict(X[index:index + 1]).sum())
== sampled_with_dropout risky
with autograd.train_mode():
    draws = [net(X[:8])$out.sum().$item() for _ in range(12)]
print("%.4f" % $onp.mean(draws))
== growing_seen_by_closure risky
table = $xp.zeros((1, 1))
size = lambda: table.shape[0]
$batches
    table = $concat([table, net(x)$out])
    print(size())
== growing_then_piece_changed risky
joined = net(X[:1])$out
$batches
    piece = net(x)$out
    joined = $concat([joined, piece])
    piece *= 0
print("%.4f" % joined.sum().$item())
== rolling_window risky
window = [0.1, 0.4]
for day in range(20):
    recent = $xp.array([[window[0]]])
    window.append(float((net(X[:1])$out + recent).sum().$item()))
    window.pop(0)
print("%.4f" % window[-1])
""")
