"""Small tokenizers trained on the spot by their own libraries, and texts that trip tokenizers up."""

import functools
import io
import json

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


@functools.cache
def _trained():
    """Trained on whole lines, so that some merges cross every boundary that a pre-tokenizer could draw."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=BPE_TOKENS - 2, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    description = json.loads(tokenizer.to_str())
    description["model"]["vocab"]["ecnO"] = BPE_TOKENS - 2  # no merge leads to it
    think = description["added_tokens"][0] | {"id": BPE_TOKENS - 1, "content": "<think>", "special": False}
    description["added_tokens"].append(think)
    return json.dumps(description)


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
            "pair": [bos, text],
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
