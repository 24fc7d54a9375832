"""What the names of MXNet, GluonCV and GluonNLP mean, kept as data."""

from __future__ import annotations

import re
from functools import cache

from mxlint.analysis.values import Api, Class


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LIBRARIES = words("mxnet gluoncv gluonnlp gluoncv2")
OTHER_ARRAY_LIBRARIES = words("numpy torch tensorflow jax cupy decord tvm mindspore pandas cv2 PIL")

F = "mxnet.F"
"""The operator namespace that `hybrid_forward` is given."""
BLOCK = "mxnet.gluon.Block"
HYBRID_BLOCK = "mxnet.gluon.HybridBlock"
SYMBOL_BLOCK = "mxnet.gluon.SymbolBlock"
SEQUENTIAL = "mxnet.gluon.nn.Sequential"
DATA_LOADER = "mxnet.gluon.data.DataLoader"
RECORD = "mxnet.autograd.record"

_RENAMED = {
    "mxnet.ndarray": "mxnet.nd",
    "mxnet.symbol": "mxnet.sym",
    "mxnet.numpy": "mxnet.np",
    "mxnet.numpy_extension": "mxnet.npx",
    "mxnet.module": "mxnet.mod",
    "mxnet.kvstore": "mxnet.kv",
    "mxnet.img": "mxnet.image",
    "mxnet.initializer": "mxnet.init",
    "mxnet.gluon.metric": "mxnet.metric",
    "mxnet.gluon.nn.Block": BLOCK,
    "mxnet.gluon.nn.HybridBlock": HYBRID_BLOCK,
    "mxnet.gluon.nn.SymbolBlock": SYMBOL_BLOCK,
    "mxnet.contrib.ndarray": "mxnet.nd.contrib",
    "mxnet.contrib.nd": "mxnet.nd.contrib",
    "mxnet.contrib.symbol": "mxnet.sym.contrib",
    "mxnet.contrib.sym": "mxnet.sym.contrib",
    "mxnet.npx.cpu": "mxnet.cpu",
    "mxnet.npx.gpu": "mxnet.gpu",
    "mxnet.npx.waitall": "mxnet.nd.waitall",
    "mxnet.waitall": "mxnet.nd.waitall",
    "mxnet.Device": "mxnet.Context",
    "mxnet.current_device": "mxnet.current_context",
}
_INNER_MODULES = words("""
    mxnet.context mxnet.device mxnet.nd.ndarray mxnet.nd.op mxnet.sym.symbol mxnet.io.io
    mxnet.mod.module mxnet.image.image mxnet.gluon.block mxnet.gluon.trainer mxnet.gluon.parameter
    mxnet.gluon.nn.basic_layers mxnet.gluon.nn.conv_layers mxnet.gluon.nn.activations
    mxnet.gluon.rnn.rnn_layer mxnet.gluon.rnn.rnn_cell mxnet.gluon.data.dataset
    mxnet.gluon.data.dataloader mxnet.gluon.data.vision.datasets gluoncv.model_zoo.model_zoo
""")
"""Modules whose names the package above them also has."""

_LAYERS = words("""
    Sequential HybridSequential Dense Dropout Embedding BatchNorm BatchNormReLU InstanceNorm
    LayerNorm GroupNorm Flatten Lambda HybridLambda Conv1D Conv2D Conv3D Conv1DTranspose
    Conv2DTranspose Conv3DTranspose MaxPool1D MaxPool2D MaxPool3D AvgPool1D AvgPool2D AvgPool3D
    GlobalMaxPool1D GlobalMaxPool2D GlobalMaxPool3D GlobalAvgPool1D GlobalAvgPool2D GlobalAvgPool3D
    ReflectionPad2D Activation LeakyReLU PReLU ELU SELU Swish GELU Block HybridBlock SymbolBlock
""")
STAR_EXPORTS = {
    "mxnet": words("nd ndarray sym symbol gluon autograd init io mod image metric cpu gpu np npx"),
    "mxnet.gluon": words("nn rnn data loss utils model_zoo Trainer Block HybridBlock Parameter"),
    "mxnet.gluon.nn": _LAYERS,
    "mxnet.gluon.rnn": words("RNN LSTM GRU RNNCell LSTMCell GRUCell"),
    "mxnet.gluon.data": words("DataLoader Dataset ArrayDataset SimpleDataset vision"),
    "mxnet.gluon.loss": words("L1Loss L2Loss SoftmaxCrossEntropyLoss SoftmaxCELoss Loss"),
    "mxnet.autograd": words("record pause backward grad train_mode predict_mode"),
    "gluoncv.utils.parallel": words("DataParallelModel DataParallelCriterion"),
    "gluoncv.model_zoo.segbase": words("get_segmentation_model SegEvalModel"),
    "time": words("time perf_counter sleep"),
}


@cache
def named(name: str) -> Api:
    """The API that a dotted name means, whichever way it is spelt."""
    parent, _, last = name.rpartition(".")
    if parent:
        parent = named(parent).name
        spelt = f"{parent}.{last}"
        canonical = parent if spelt in _INNER_MODULES else _RENAMED.get(spelt, spelt)
        if canonical != name:
            return named(canonical)
    return Api(name)


_KINDS = [
    (kind, re.compile(pattern))
    for kind, pattern in [
        ("", r"gluoncv\.torch\..*|.*\.(model_store|get_model_list|pretrained_model_list)\b.*"),
        ("block", r"mxnet\.gluon\.(Hybrid|Symbol)?Block(\.imports)?"),
        ("block", r"mxnet\.gluon\.(contrib\.)?(nn|cnn|rnn|loss)\.[A-Z]\w*"),
        ("block", r"mxnet\.gluon\.data\.vision\.transforms\.[A-Z]\w*"),
        ("block", r"mxnet\.gluon\.model_zoo\.vision\.[\w.]+"),
        ("block", r"gluoncv\.model_zoo\.[\w.]*(get_\w+|[A-Z]\w*|\w*\d\w*)"),
        ("block", r"gluoncv2\.model_provider\.get_model"),
        ("block", r"gluon(cv|nlp)\.(loss|nn|model)\.([a-z_]+\.)*[A-Z]\w*"),
        ("zoo-pair", r"gluonnlp\.model\.(\w+\.)?(get_model|get_\w+_model|\w+_\d\w*)"),
        ("loader", r"mxnet\.gluon\.data\.DataLoader|gluonnlp\.data\.\w*Loader"),
        ("loader", r"gluoncv\.data\.(dataloader\.)?\w*DataLoader"),
        ("dataset", r"mxnet\.gluon\.data\.(vision\.)?(\w*Dataset|\w*MNIST|CIFAR\d+)"),
        ("", r"gluon(cv|nlp)\.data\..*(transforms|batchify|Sampler|Tokenizer|Transform|Counter).*"),
        ("dataset", r"gluon(cv|nlp)\.data\.([a-z_]+\.)*[A-Z]\w*"),
        ("dataset", r"gluoncv\.data\.get_segmentation_dataset"),
        ("iterator", r"mxnet\.(io|image|rnn|contrib\.io)\.\w*Iter"),
        ("batch", r"mxnet\.io\.DataBatch"),
        ("device", r"mxnet\.(cpu|gpu|cpu_pinned|Context|current_context)"),
        ("trainer", r"mxnet\.gluon\.Trainer|horovod\.mxnet\.DistributedTrainer"),
        ("module", r"mxnet\.mod\.\w*Module(\.load)?|mxnet\.model\.FeedForward(\.load)?"),
        ("metric", r"mxnet\.metric\.([A-Z]\w*|create|np)|gluonnlp\.metric\.[A-Z]\w*"),
        ("metric", r"gluoncv\.utils\.metrics\.([a-z_]+\.)*[A-Z]\w*"),
        ("parameter", r"mxnet\.gluon\.(Parameter|Constant)"),
        ("custom-op", r"mxnet\.operator\.(CustomOp|NumpyOp|NDArrayOp)"),
        ("function", r"mxnet\.autograd\.Function"),
        ("wrapper", r"gluoncv\.utils\.(parallel\.)?DataParallel(Model|Criterion)"),
        ("parser", r"(argparse|configargparse)\.ArgumentParser"),
    ]
]


@cache
def kind_of(name: str) -> str:
    """The kind of object that calling this makes, or "".

    Objects of these kinds come from methods instead: "executor", "parameters", "options".
    """
    return next((kind for kind, pattern in _KINDS if pattern.fullmatch(name)), "")


_PLAIN_BLOCKS = words("""
    Block Sequential Lambda Concatenate Concurrent SparseEmbedding RecurrentCell SequentialRNNCell
    Compose Rotate RandomRotation RandomResizedCrop CenterCrop RandomApply
    OHEMSampler QuotaSampler NaiveSampler SSDMultiBoxLoss BigRNN RNNCellLayer NMTModel
    Seq2SeqEncoder Seq2SeqDecoder Seq2SeqOneStepDecoder EmbeddingModel
""")
_MAYBE_PLAIN = re.compile(r"gluon(cv|nlp)\..*(Target|Sampler|Scorer|Sparse|Cache|SegEval)\w*")


def is_hybrid(name: str) -> bool | None:
    if name.rpartition(".")[2] in _PLAIN_BLOCKS:
        return False
    return None if _MAYBE_PLAIN.fullmatch(name) else True


CONTAINERS = words("""
    Sequential HybridSequential Concurrent HybridConcurrent Concatenate HybridConcatenate
    SequentialRNNCell HybridSequentialRNNCell Compose HybridCompose
""")
FUSED_RNNS = words("mxnet.gluon.rnn.RNN mxnet.gluon.rnn.LSTM mxnet.gluon.rnn.GRU")
NET_PARTS = words("""
    features output backbone base_network encoder decoder embedding word_embed pooler head stages
    classifier fc
""")
"""Attributes that hold a child in the model zoos' nets."""

ARRAY_PROPERTIES = words("shape size ndim dtype stype context ctx device")
ARRAY_METHODS = words("""
    abs all any arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort
    as_in_context as_in_ctx as_nd_ndarray as_np_ndarray astype broadcast_axes broadcast_like
    broadcast_to cbrt ceil clip copy copyto cos cosh cumsum degrees depth_to_space detach diag
    diagonal dot eval exp expand_dims expm1 fix flatten flip floor get_backend_symbol get_children
    get_inputs get_internals gradient log log10 log1p log2 log_sigmoid log_softmax max mean min mish
    nanprod nansum nonzero norm one_hot ones_like optimize_for pad pick prod radians rcbrt
    reciprocal relu repeat reshape reshape_like reshape_view rint round rsqrt shape_array sigmoid
    sign sin sinh size_array slice slice_assign slice_assign_scalar slice_axis slice_like softmax
    softmin sort space_to_depth split split_v2 sqrt square squeeze std sum swapaxes take tan tanh
    tile to_device topk tostype transpose trunc var zeros_like
""")
"""Methods of NDArray, `mx.np.ndarray` or Symbol that give an array."""
EXPLICIT_SYNCS = words("asnumpy asscalar wait_to_read")
NUMPY_STYLE_SYNCS = words("item tolist")
MOVES = words("as_in_context as_in_ctx to_device copyto")
NOT_ARRAYS = words("waitall save load load_json set_np reset_np seed use_np num_gpus NDArray")
CLOCKS = words("""
    time.time time.perf_counter time.monotonic time.clock time.process_time time.time_ns
    time.perf_counter_ns timeit.default_timer datetime.datetime.now datetime.datetime.utcnow
""")
LOG_METHODS = words("debug info warning warn error critical log")
EXITS = words("sys.exit builtins.exit builtins.quit os._exit")


def is_host_random(name: str) -> bool:
    return name.startswith(("random.", "numpy.random.")) and not name.endswith(".seed")


def is_random(name: str) -> bool:
    in_mxnet = name.startswith("mxnet.") and ("random" in name.lower() or ".sample_" in name)
    return is_host_random(name) or (in_mxnet and not name.endswith(".seed"))


def kind_of_class(cls: Class) -> tuple[str, str]:
    """The kind of a project's class, and the library class that makes it so."""
    for base in cls.foreign_bases:
        if isinstance(base, Api) and (kind := kind_of(base.name)):
            return kind, base.name
    from_other_library = any(
        isinstance(base, Api) and base.library in OTHER_ARRAY_LIBRARIES
        for base in cls.foreign_bases
    )
    if cls.foreign_bases and cls.find("hybrid_forward") and not from_other_library:
        return "block", ""
    return "", ""
