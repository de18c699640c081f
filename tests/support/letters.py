"""A tokeniser whose ids can be worked out by hand."""

from locant.data.vocabulary import EOS


class Letters:
    """A character's id is its code point, but that of "_" is 0, which is a real token in GPT-2."""

    model, sha256, bos_id, mask_id, special_ids = b"", "letters", 7, 8, (EOS, 7, 8)

    def __len__(self):
        return 0x110000

    def encode(self, text):
        return [*(0 if letter == "_" else ord(letter) for letter in text), EOS]

    def encode_all(self, texts):
        return list(map(self.encode, texts))

    def decode(self, ids):
        return "".join({0: "_", EOS: "$", self.bos_id: "^"}.get(i, chr(i)) for i in ids)


def spelt(sentences):
    """Each sentence's text, with ^ for the start and $ for EOS."""
    spans = zip(sentences.offsets, sentences.offsets[1:], strict=False)
    return [Letters().decode(sentences.tokens[start:end].tolist()) for start, end in spans]
