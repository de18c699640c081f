"""The families that locant imports and exports, by the `model_type` of their config.json."""

from locant.huggingface.bert import Bert
from locant.huggingface.family import Family
from locant.huggingface.gpt2 import Gpt2
from locant.huggingface.llama import Llama, Qwen2, Qwen3
from locant.huggingface.neox import NeoX
from locant.huggingface.t5 import T5

_ALL = T5(), Gpt2(), Bert(), Llama(), Qwen2(), Qwen3(), NeoX()
FAMILIES: dict[str, Family] = {family.model_type: family for family in _ALL}
