from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.environment import variables
from mxlint.analysis.events import Event, Frame, Loop
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Value, constant, sources_of
from mxlint.knowledge import data
from mxlint.rule import Violation, note, rule, why_hot
from mxlint.source import tree


@rule("MX306", "varying-input-shape", traits=["costs-only-on-gpu"])
def check(program: Program) -> Iterator[Violation]:
    """A convolutional net on a GPU gets images of a new shape in each call.

    For every shape that it has not seen, cuDNN tries all its algorithms on every convolution, and
    MXNet plans the graph's memory again. Scaling photos by their short side keeps their aspect
    ratios, so call after call is as slow as the first.

    ## Remedy

    Resize or pad the images to one shape, or to a few. If the shapes must vary, set
    `MXNET_CUDNN_AUTOTUNE_DEFAULT=0` before importing MXNet.

    ## When not to apply it

    When the images all have one aspect ratio, or autotuning is switched off outside the program.
    Stretching an image changes what the net sees; padding changes less. Programs that use no GPU,
    demos that show each image, and the frames of a video are not reported.
    """
    tuning = variables(program).get("MXNET_CUDNN_AUTOTUNE_DEFAULT")
    if not program.uses_gpu or (tuning and tuning.value in ("0", ...)):
        return
    for resize in (*program.find("call"), *program.find("run"), *program.find("method", "reshape")):
        cause = program.hot(resize) if _keeps_aspect(resize) else None
        if cause is None or not (run := _run_on_varying_shapes(program, resize, cause)):
            continue
        yield Violation(
            run,
            "the net gets a new input shape for each aspect ratio, and on a GPU cuDNN tunes every "
            "convolution again for it",
            "resize or pad to a fixed shape, or set `MXNET_CUDNN_AUTOTUNE_DEFAULT=0`",
            [note(resize, "the shape follows each image's own"), why_hot(cause)],
        )


def _run_on_varying_shapes(program: Program, resize: Event, cause: Frame) -> Event | None:
    """The first run of a net after `resize`, if nothing in between may give the image a set size.

    `cause` is the loop or request handler around both. It must read image files, not a video.
    """
    events = program.inside(cause)
    reads_files = any(_reads_file(event, cause) for event in events if event.index <= resize.index)
    if not reads_files or any(event.name in data.WAITS_FOR_VIEWER for event in events):
        return None
    for event in (each for each in events if each.index > resize.index):
        if is_net_run(event) and isinstance(event.receiver, Object):
            return event
        if _may_fix_size(event):
            break
    return None


def _keeps_aspect(event: Event) -> bool:
    """Whether the event resizes an image, or reshapes a Module, to a size that varies by image."""
    block = event.receiver
    if event.name in ("cv2.resize", "mxnet.image.imresize"):
        return _follows_image(event, event.args.all()[1:])
    if event.name == "reshape":
        is_bound = isinstance(block, Object) and block.kind in ("module", "executor")
        return is_bound and _follows_image(event, event.args.all())
    if event.kind == "run" and isinstance(block, Object) and block.name == "Resize":
        size, keeps = block.origin.args.get(0, "size"), block.origin.args.get(1, "keep_ratio")
        return constant(keeps) is True and isinstance(constant(size), int)
    return bool(data.KEEPS_ASPECT.fullmatch(event.name))


def _follows_image(event: Event, sizes: list[Value]) -> bool:
    """Whether one of the sizes comes from an array's `shape`, or differs between iterations."""
    parts = [each for size in sizes for each in size.contents()]
    is_shape = any(each.origin and each.origin.name == "shape" for each in parts)
    return is_shape or not sources_of(parts).isdisjoint(event.frame.loops[-1:])


def _reads_file(event: Event, cause: Frame) -> bool:
    if not data.READS_IMAGE.fullmatch(event.name):
        return False
    return not isinstance(cause, Loop) or cause in sources_of(event.args.all()[:1])


def _may_fix_size(event: Event) -> bool:
    if event.kind in ("index", "set-item"):
        slices = (node for node in syntax.walk([event.node]) if isinstance(node, tree.Slice))
        return any(cut.lower or cut.upper for cut in slices)
    if event.kind in ("call", "run") and not event.name:
        return True
    return bool(data.FIXES_SIZE.fullmatch(event.short_name))
