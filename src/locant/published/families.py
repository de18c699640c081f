"""The families that locant imports and exports, by the `model_type` of their config.json."""

from locant.published.bert import Bert
from locant.published.family import Family
from locant.published.gpt2 import Gpt2
from locant.published.llama import Llama, Qwen2, Qwen3
from locant.published.neox import NeoX
from locant.published.t5 import T5

_ALL = T5(), Gpt2(), Bert(), Llama(), Qwen2(), Qwen3(), NeoX()
FAMILIES: dict[str, Family] = {family.model_type: family for family in _ALL}
