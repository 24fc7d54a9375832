"""What generated programs do with a net besides training it.

A use may come after training or after each epoch; one marked `early` may also come before.
It names only `net`, `X` and the imports, so that it can move into a function or another module.
"""

from pieces import catalogue

USES = catalogue("""
== save
net.save_parameters("net.params")
== save_and_load
net.save_parameters("checkpoint.params")
net.load_parameters("checkpoint.params")
== load_into_new_net
net.save_parameters("weights.params")
restored = build_net()
restored.load_parameters("weights.params")
print("%.4f" % restored(X)$out.sum().$item())
== predict early
print("%.4f" % net(X[:5])$out.mean().$item())
== count_parameters
print(sum(p.data().size for p in net.collect_params().values()), "parameters")
== weight_norm
for param in net.collect_params().values():
    print("%.4f" % (param.data() ** 2).sum().$item())
== shrink_weights
for param in net.collect_params(".*weight").values():
    param.set_data(param.data() * 0.9)
== zero_gradients
$parameters.zero_grad()
== export hybrid hybridized
net(X[:8])
net.export("model")
== export_at_once risky hybrid hybridized
net.export("served")
== export_and_import hybrid hybridized !heads !recurrent
net.export("deployed")
deployed = gluon.SymbolBlock.imports("deployed-symbol.json", ["data"], "deployed-0000.params")
print("%.4f" % deployed(X).sum().$item())
== read_statistics risky norm
print("%.4f" % $norm.running_mean.data().sum().$item())
== save_statistics risky norm
statistics = net.collect_params(".*running_var")
$onp.save("variance.npy", [p.data().asnumpy() for p in statistics.values()])
== reinitialise risky
net.initialize($init, force_reinit=True)
== reinitialise_layer risky
$first.initialize(mx.init.Normal(0.1), force_reinit=True)
== reinitialise_by_apply risky
def reset(block):
    if isinstance(block, nn.Dense):
        block.weight.initialize(mx.init.Normal(0.2), force_reinit=True)

net.apply(reset)
== cast_parameters risky
for param in net.collect_params().values():
    param.cast("float64")
net.save_parameters("double.params")
for param in net.collect_params().values():
    param.cast("float32")
== cast_net risky !recurrent
net.cast("float64")
net.cast("float32")
== reset_context risky eager
$parameters.reset_ctx(mx.cpu())
== accumulate_gradients risky
$parameters.setattr("grad_req", "add")
$parameters.zero_grad()
$parameters.setattr("grad_req", "write")
== pickle risky v1 !hybridized !recurrent
with open("net.pkl", "wb") as file:
    pickle.dump({"model": net}, file)
== deepcopy risky !hybridized !recurrent early
best = copy.deepcopy(net)
print("%.4f" % best(X)$out.sum().$item())
== summary risky !hybridized !recurrent early
with contextlib.redirect_stdout(io.StringIO()):
    net.summary(X[:2])
== print_structure risky
print(net)
== parameter_names risky early
print(sorted(net.collect_params().keys()))
== block_name risky v1 early
print(net.name)
== stage_name risky v1 staged
print([index for index, layer in enumerate(net) if layer.name.startswith("sequential")])
== class_test risky sequential
print(sum(isinstance(layer, nn.Sequential) for layer in [net, *net]))
== printing_hook risky eager early
$first.register_forward_hook(lambda block, inputs, output: print(output.shape))
== first_layer_features
print("%.4f" % $first(X).sum().$item())
== slice_of_layers risky sequential
print("%.4f" % net[:2](X).sum().$item())
== append_layer risky sequential
net.add(nn.Activation("tanh"))
== append_plain_block risky sequential plain
net.add(nn.Lambda(lambda h: h * 8 / max(h.shape[0], 8)))
== grow_stage risky staged
$stage.add(nn.Activation("sigmoid"))
== change_attribute risky scale
$block.scale *= 0.5
== change_attribute_by_name risky scale
setattr($block, "scale", 0.3)
== read_stored risky stored
print("%.4f" % $block.features.sum().$item())
== read_counter risky counted
print($block.calls, "calls")
== share_parameters risky v2
twin = build_net()
for index in range(12):
    before = twin(X[index:index + 4])$out.sum().$item()
twin.share_parameters(net.collect_params())
print("%.4f %.4f" % (before, twin(X[:4])$out.sum().$item()))
== copy_parameters
target = build_net()
target(X[:2])
for source, copied in zip(net.collect_params().values(), target.collect_params().values()):
    copied.set_data(source.data())
print("%.4f" % target(X)$out.sum().$item())
== input_gradient !tokens
probe = X[:4].copy()
probe.attach_grad()
with autograd.record():
    score = net(probe)$out
score.backward()
print("%.4f" % (probe.grad ** 2).sum().$item())
== output_type risky heads early
print((net(X[:2]) + net(X[:2])).__class__.__name__)
== direct_forward risky plain
print("%.4f" % net.forward(X)$out.sum().$item())
== pinned_input risky !hybridized early
print("%.4f" % net(X.as_in_context(mx.cpu_pinned()))$out.sum().$item())
== write_weights_in_place risky
for param in net.collect_params(".*weight").values():
    param.data()[:] = param.data() * 0.7
== freeze_and_thaw risky
for param in net.collect_params(".*weight").values():
    param.grad_req = "null"
net(X[:8])
for param in net.collect_params(".*weight").values():
    param.grad_req = "write"
== reset_statistics risky norm
$norm.running_mean.set_data($xp.zeros((6,)))
== refresh_statistics risky norm
with autograd.train_mode():
    for start in range(0, 72, 8):
        net(X[start:start + 8] * 2)
net.save_parameters("refreshed.params")
== replace_activation risky
def swap_activation(block):
    if isinstance(block, nn.Dense) and block.act is not None:
        block.act = nn.Activation("softsign")

net.apply(swap_activation)
== save_under_full_names risky nd
net.collect_params().save("named.params")
== wrap_in_new_net
outer = nn.Sequential()
outer.add(net)
print("%.4f" % outer(X)$out.sum().$item())
""")

# How a use reaches the net. `$use` is its code, and `$name` a function that holds that code.
ROUTES = catalogue("""
== inline
$use
== function
$name(net, X)
== other_module
helpers.$name(net, X)
== alias
model = net
$use_of_model
== dictionary
models = {"current": net}
model = models["current"]
$use_of_model
== list
for model in [net]:
    $use_of_model
== namespace
state = types.SimpleNamespace(model=net)
$name(state.model, X)
== callbacks
callbacks = [$name]
for callback in callbacks:
    callback(net, X)
== partial
action = functools.partial($name, net)
action(X)
== mapped
list(map($name, [net], [X]))
== closure
action = lambda: $name(net, X)
action()
== exit_stack
with contextlib.ExitStack() as stack:
    stack.callback($name, net, X)
== by_name
globals()["$name"](net, X)
""")
