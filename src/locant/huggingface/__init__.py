"""Imports checkpoints of the transformers library as runs, and exports runs for it."""

from locant.huggingface.bert import Bert
from locant.huggingface.family import Family
from locant.huggingface.gpt2 import Gpt2
from locant.huggingface.llama import Llama, NeoX, Qwen2, Qwen3
from locant.huggingface.t5 import T5

# The supported families, by the `model_type` of their config.json.
FAMILIES: dict[str, Family] = {
    family.model_type: family
    for family in (T5(), Gpt2(), Bert(), Llama(), Qwen2(), Qwen3(), NeoX())
}
