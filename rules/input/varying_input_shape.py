from collections.abc import Iterator

from mxlint.analysis.input.image_sizes import varying_inputs
from mxlint.analysis.program import Program
from mxlint.analysis.setup.switches import variables
from mxlint.rule import Violation, note, rule, why_hot


@rule("MX306", "varying-input-shape")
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
    for run, resize, cause in varying_inputs(program):
        yield Violation(
            run,
            "the net gets a new input shape for each aspect ratio, and on a GPU cuDNN tunes every "
            "convolution again for it",
            "resize or pad to a fixed shape, or set `MXNET_CUDNN_AUTOTUNE_DEFAULT=0`",
            [note(resize, "the shape follows each image's own"), why_hot(cause)],
        )
