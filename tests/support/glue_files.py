"""Two invented examples in the official layout of each GLUE task."""

from locant.data.corpus import Pair

A, B, C, D = '"Rain fell.', "It was wet.", "Cats purr.", 'Dogs "bark".'
_MNLI = (
    "index\tpromptID\tpairID\tgenre\tsentence1_binary_parse\tsentence2_binary_parse\t"
    "sentence1_parse\tsentence2_parse\tsentence1\tsentence2\tlabel1\tgold_label\n"
    f"0\t1\t1n\tfiction\t( a )\t( b )\t(ROOT a)\t(ROOT b)\t{A}\t{B}\tneutral\tcontradiction\n"
    f"1\t2\t2e\ttravel\t( c )\t( d )\t(ROOT c)\t(ROOT d)\t{C}\t{D}\tneutral\tentailment\n"
)
# For each task: its folder, a file, and the labels of the file's examples.
LAYOUTS = {
    "cola": ("CoLA", f"gj04\t1\t\t{A}\ngj04\t0\t*\t{C}\n", "1 0"),
    "sst2": ("SST-2", f"sentence\tlabel\n{A} \t1\n{C} \t0\n", "1 0"),
    "mrpc": (
        "MRPC",
        f"\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
        f"1\t5\t6\t{A}\t{B}\n0\t7\t8\t{C}\t{D}\n",
        "1 0",
    ),
    "stsb": (
        "STS-B",
        "index\tgenre\tfilename\tyear\told_index\tsource1\tsource2\tsentence1\tsentence2\tscore\n"
        f"0\tmain-news\tf\t2012\t1\tnone\tnone\t{A}\t{B}\t3.800\n"
        f"1\tmain-news\tf\t2012\t2\tnone\tnone\t{C}\t{D}\t0.000\n",
        "3.8 0.0",
    ),
    "qqp": (
        "QQP",
        "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
        f"0\t1\t2\t{A}\t{B}\t1\n1\t3\t4\t{C}\t{D}\t0\n",
        "1 0",
    ),
    "mnli": ("MNLI", _MNLI, "contradiction entailment"),
    "mnli_mismatched": ("MNLI", _MNLI, "contradiction entailment"),
    "qnli": (
        "QNLI",
        f"index\tquestion\tsentence\tlabel\n0\t{A}\t{B}\tnot_entailment\n1\t{C}\t{D}\tentailment\n",
        "not_entailment entailment",
    ),
    "rte": (
        "RTE",
        "index\tsentence1\tsentence2\tlabel\n"
        f"0\t{A}\t{B}\tnot_entailment\n1\t{C}\t{D}\tentailment\n",
        "not_entailment entailment",
    ),
    "wnli": (
        "WNLI",
        f"index\tsentence1\tsentence2\tlabel\n0\t{A}\t{B}\t1\n1\t{C}\t{D}\t0\n",
        "1 0",
    ),
}
_ANIMALS = {"train": "Cats", "dev": "Lions", "dev_matched": "Pumas", "dev_mismatched": "Tigers"}
_ANIMALS |= dict.fromkeys(["test", "test_matched", "test_mismatched"], "Lynxes")


def files(task):
    """By their names. An animal tells them apart."""
    text = LAYOUTS[task][1]
    return {f"{split}.tsv": text.replace("Cats", animal) for split, animal in _ANIMALS.items()}


def expected(task, split):
    part = {"mnli": "_matched", "mnli_mismatched": "_mismatched"}.get(task, "") * (split == "dev")
    third = C.replace("Cats", _ANIMALS[split + part])
    sources = (A, third) if task in ("cola", "sst2") else (f"{A}\t{B}", f"{third}\t{D}")
    return list(map(Pair, sources, LAYOUTS[task][2].split()))
