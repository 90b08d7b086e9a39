"""The tokenizer, stop tokens and chat template in a GGUF header."""

from ..errors import UserError
from ..text.byte_pairs import DIGIT, GPT2_WORDS, LLAMA3_WORDS, QWEN_WORDS, BytePairTokenizer, Splitting
from ..text.chat import ChatTemplate
from ..text.sentence_pieces import ScoredTokenizer
from ..text.vocabulary import PieceTokenizer, Vocabulary
from .fields import Fields, brief
from .tokenizer_files import NeedsTokenizer, check_fit

_KEY = "tokenizer.ggml."
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5

_LLAMA3 = Splitting((LLAMA3_WORDS,), whole_words=True)
_SPLITTINGS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _LLAMA3),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), Splitting((QWEN_WORDS,))),
    "smaug-bpe": Splitting((LLAMA3_WORDS,)),
    "smollm": Splitting((DIGIT, GPT2_WORDS)),
    "gpt-2": Splitting((GPT2_WORDS,)),
}
# A header has room for one EOS, so a model's other stop tokens are known by their text.
_ENDINGS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "</s>")


def splitting_of(fields: Fields) -> Splitting | None:
    """How a BPE tokenizer cuts words; None for SentencePiece. Any other kind is refused."""
    kind = fields.get(_KEY + "model", str, "none")
    if kind == "llama":
        return None
    if kind in ("none", "no_vocab"):
        raise NeedsTokenizer(f"{fields.name} holds no tokenizer. Choose one (--tokenizer).")
    pre = fields.get(_KEY + "pre", str, "default")
    if kind == "gpt2" and pre in _SPLITTINGS:
        return _SPLITTINGS[pre]
    what = f"pre-tokenizer {brief(pre)}" if kind == "gpt2" else f"tokenizer {brief(kind)}"
    raise UserError(
        f"{fields.name} uses the {what}, which Llamascope does not know. Give it the model's "
        "tokenizer.json (--tokenizer), or choose another file."
    )


def embedded_tokenizer(fields: Fields, vocab: int) -> PieceTokenizer:
    splitting, pieces = splitting_of(fields), fields.list_of(_KEY + "tokens", str)
    check_fit(f"The tokenizer in {fields.name}", len(pieces), vocab)

    def one_each(key: str, kind: type) -> list:
        if len(values := fields.list_of(_KEY + key, kind, [kind()] * len(pieces))) != len(pieces):
            raise fields.wrong(_KEY + key, f"a list of {len(pieces):,} values")
        return values

    kinds = {token: kind for token, kind in enumerate(one_each("token_type", int)) if kind != _NORMAL}
    added = {pieces[token]: token for token in kinds if kinds[token] in (_UNKNOWN, _CONTROL, _USER_DEFINED)}
    hidden = frozenset(token for token in kinds if kinds[token] in (_UNKNOWN, _CONTROL, _UNUSED))
    bos = fields.get(
        _KEY + "bos_token_id", int, fields.get(_KEY + "eos_token_id", int, 0) if splitting else 1
    )
    if not 0 <= bos < len(pieces):
        raise fields.wrong(_KEY + "bos_token_id", f"below {len(pieces):,}")
    add_bos = fields.get(_KEY + "add_bos_token", bool, splitting in (None, _LLAMA3))
    vocabulary = Vocabulary(pieces, bos, add_bos, added, hidden)
    if splitting:
        return BytePairTokenizer(vocabulary, fields.list_of(_KEY + "merges", str), splitting)
    space_prefix = fields.get(_KEY + "add_space_prefix", bool, True)
    return ScoredTokenizer(vocabulary, one_each("scores", float), space_prefix)


def stop_tokens(fields: Fields, vocabulary: Vocabulary) -> frozenset[int]:
    stops = [fields.get(f"{_KEY}{name}_token_id", int, -1) for name in ("eos", "eot", "eom")]
    stops += [vocabulary.added.get(text, -1) for text in _ENDINGS]
    return frozenset(token for token in stops if 0 <= token < len(vocabulary.pieces))


def chat_template(fields: Fields, vocabulary: Vocabulary) -> ChatTemplate | None:
    if not (source := fields.get("tokenizer.chat_template", str, "")):
        return None
    pieces, eos = vocabulary.pieces, fields.get(_KEY + "eos_token_id", int, 2)
    return ChatTemplate(source, pieces[vocabulary.bos], pieces[eos] if 0 <= eos < len(pieces) else "")
