"""The kernels that a language model runs for every token, for NumPy, PyTorch, CuPy and JAX."""

from . import _native
from ._attention import attention, attention_apply, attention_merge, attention_scores, kv_append
from ._devices import DeviceInfo, device_info, devices, get_num_threads, set_isa, set_num_threads
from ._experts import combine, experts, route
from ._functions import compare, logprobs, sample, softmax, topk, topk_merge, topk_shard
from ._gguf import GGUF, GGUFTensor
from ._layers import add_rms_norm, advance, rms_norm, rope, rope_append
from ._products import dequantize, embed, matvec, quantize, unpack
from ._results import Attention, Divergence, Logprobs, Normed, Routing, Sample, Shard, Step, TopK
from ._weights import TYPES, Weights
from .comparison import Comparison, ComparisonResult
from .sampler import Sampler

__version__: str = _native.VERSION

__all__ = [
    "GGUF",
    "TYPES",
    "Attention",
    "Comparison",
    "ComparisonResult",
    "DeviceInfo",
    "Divergence",
    "GGUFTensor",
    "Logprobs",
    "Normed",
    "Routing",
    "Sample",
    "Sampler",
    "Shard",
    "Step",
    "TopK",
    "Weights",
    "add_rms_norm",
    "advance",
    "attention",
    "attention_apply",
    "attention_merge",
    "attention_scores",
    "combine",
    "compare",
    "dequantize",
    "device_info",
    "devices",
    "embed",
    "experts",
    "get_num_threads",
    "kv_append",
    "logprobs",
    "matvec",
    "quantize",
    "rms_norm",
    "rope",
    "rope_append",
    "route",
    "sample",
    "set_isa",
    "set_num_threads",
    "softmax",
    "topk",
    "topk_merge",
    "topk_shard",
    "unpack",
]
