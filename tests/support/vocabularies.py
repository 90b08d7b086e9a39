"""Small tokenizers trained on the spot, and texts that trip tokenizers up."""

import functools
import io
import itertools
import json
from collections import Counter

from gguf.vocab import bytes_to_unicode

TEXTS = [
    "Once upon a time, there was a llama.",
    "It's 1234567 o'clock; THEY'LL say we'd've gone, 3.14 ½ ٣٤٥",
    "  two before,   three within,    four and two after  ",
    "\n",
    " ",
    "lines\n\n\n  indented\r\n\ttabbed \n x",
    "naïve café, cafe\u0301, 你好，世界 🦙🧑‍🚀!",
    "odd spaces:\u00a0a\u2003\u2003b\x85c\x1c\x1cd \x1f e\u200b",
    "aaaaaaaaaaaaaaaaaaaaaaa ======= !!!\n\n???",
]
_CORPUS = [text for text in TEXTS if "🦙" not in text] * 3 + [
    " ".join(f"{a}{b}{c}" for a in "tsl" for b in "aeo" for c in ("n", "me", "re", "ll", "12", "345"))
]

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPECIALS = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"]
BPE_TOKENS = 400


def _split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _learned(size):
    """Pieces and merges from whole lines, so that some cross every boundary a pre-tokenizer draws."""
    letters = bytes_to_unicode()
    pieces, merges = [*SPECIALS, *sorted(letters.values())], []
    lines = [[letters[byte] for byte in text.encode()] for text in _CORPUS]
    while len(pieces) < size:
        counts = Counter(pair for line in lines for pair in itertools.pairwise(line))
        best = min(counts, key=lambda pair: (-counts[pair], *map(pieces.index, pair)))
        merges.append(best)
        pieces.append("".join(best))
        for line in lines:
            for at in range(len(line)):
                if tuple(line[at : at + 2]) == best:
                    line[at : at + 2] = pieces[-1:]
    return pieces, merges


@functools.cache
def _trained():
    """Written out here, because `tokenizers` has no trainer from version 1.0."""
    pieces, merges = _learned(BPE_TOKENS - 2)
    pieces.append("ecnO")  # no merge leads to it
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": token, "content": text, "special": text in SPECIALS} | plain
        for token, text in [*enumerate(SPECIALS), (BPE_TOKENS - 1, "<think>")]
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    return json.dumps(
        dict.fromkeys(("truncation", "padding", "normalizer", "post_processor"))
        | {"version": "1.0", "added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level}
        | {"model": {"type": "BPE", "vocab": dict(zip(pieces, itertools.count())), "merges": merges}}
    )


def bpe_json(family="llama-bpe"):
    """A tokenizer.json of `BPE_TOKENS` tokens, set up as that family's real one is."""
    description = json.loads(_trained())
    first = {
        "llama-bpe": _split(_CONTRACTIONS + r"\p{N}{1,3}" + _REST),
        "qwen2": _split(_CONTRACTIONS + r"\p{N}" + _REST),
        "smollm": {"type": "Digits", "individual_digits": True},
        "other": _split(r"\p{L}{1,2}"),
    }[family]
    last = description["pre_tokenizer"] | {"use_regex": family == "smollm"}
    description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [first, last]}
    if family == "llama-bpe":
        description["model"]["ignore_merges"] = True
        bos, text = (
            {"SpecialToken": {"id": SPECIALS[0], "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        )
        description["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [bos, text],
            "pair": [bos, text, bos, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {SPECIALS[0]: {"id": SPECIALS[0], "ids": [0], "tokens": [SPECIALS[0]]}},
        }
    return description


@functools.cache
def sentencepiece_model():
    """The bytes of a model of `BPE_TOKENS` pieces, with Llama 2's options."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=BPE_TOKENS,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def sentencepiece_processor():
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
