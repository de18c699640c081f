"""A module for each command, with `add_arguments(parser)` and `run(arguments)`.

Each imports the heavy parts inside `run`, since JAX takes seconds to load.
"""

SUMMARIES = {
    "prepare": "build the vocabulary and token ids, and count them",
    "train": "train a model, or resume its run",
    "plan": "estimate a run's memory and hours on GPUs, with no GPU and no corpus",
    "doctor": "check that this machine's devices compute correctly, and time them",
    "translate": "translate one sentence a line",
    "evaluate": "score a run on a corpus",
    "sweep": "train variants by seeds, and report on them",
    "status": "show a sweep's or a run's progress",
    "report": "rebuild a sweep's report, tables and figures",
    "score": "score a file of translations with sacreBLEU",
    "compare": "test the differences between systems, from their output files",
    "positions": "list the position schemes",
    "check": "check that a position scheme is correct",
    "benchmark": "train schemes on the diagnostic tasks, and rank them",
    "inspect": "draw a model's attention, and what its scheme learned",
    "import": "load a published checkpoint, such as a Llama, T5 or BERT, as a run",
    "export": "write a run as a folder for the transformers library, or as safetensors",
    "generate": "continue or answer a prompt, or summarise a document, on each line",
    "predict": "give a classifier's label or number for each line",
    "passkey": "test whether a language model finds a key in a long text, by length and depth",
}
