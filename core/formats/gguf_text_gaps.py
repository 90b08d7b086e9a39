"""What some GGUF headers, above all Ollama's, leave out or misname about their tokenizer and template."""

from ..model.fields import Fields

KEY, TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"

# For a header that names no pre-tokenizer, or "default".
_PRE_TOKENIZERS = {
    **dict.fromkeys(("gptoss", "gpt-oss"), "gpt-4o"),
    **dict.fromkeys(("lfm2", "lfm2moe"), "lfm2"),
    **dict.fromkeys(("qwen35", "qwen35moe"), "qwen35"),
    "qwen3moe": "qwen2",
    "mistral3": "tekken",
}
_LLAMA3_EOT = 128009


def _turns(turn: str, reply: str) -> str:
    """A template that writes `turn` for each message `m`. Jinja drops a template's last line end."""
    return "{% for m in messages %}" + turn + "{% endfor %}" + reply + "\n"


_GEMMA_ROLE = "{{ 'model' if m.role == 'assistant' else m.role }}\n"
CHATML = _turns("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n", "<|im_start|>assistant\n")
_GEMMA3 = _turns(
    "{% if m.role != 'system' %}<start_of_turn>"
    + _GEMMA_ROLE
    + "{% if loop.index == 2 and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "{{ m.content | trim }}<end_of_turn>\n{% endif %}",
    "<start_of_turn>model\n",
)
_GEMMA4 = _turns("<|turn>" + _GEMMA_ROLE + "{{ m.content | trim }}<turn|>\n", "<|turn>model\n")
_MISTRAL = _turns(
    "{% if m.role == 'system' %}[SYSTEM_PROMPT]{{ m.content }}[/SYSTEM_PROMPT]"
    "{% elif m.role == 'user' %}[INST]{{ m.content }}[/INST]{% else %}{{ m.content }}</s>{% endif %}",
    "",
)
_HARMONY = (
    "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
    "Knowledge cutoff: 2024-06\nCurrent date: {{ strftime_now('%Y-%m-%d') }}\n\nReasoning: medium\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message.<|end|>"
) + _turns(
    "{% if m.role == 'system' %}<|start|>developer<|message|># Instructions\n\n{{ m.content }}\n\n"
    "{% elif m.role == 'user' %}<|start|>user<|message|>{{ m.content }}"
    "{% else %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}{% endif %}<|end|>",
    "<|start|>assistant",
)

# Ollama keeps a model's chat format in its own code, or in a Go template beside the file.
_TEMPLATES = {
    **dict.fromkeys(("gptoss", "gpt-oss"), _HARMONY),
    **dict.fromkeys(("lfm2", "lfm2moe"), CHATML),
    **dict.fromkeys(("qwen35", "qwen35moe"), CHATML.removesuffix("\n") + "<think>\n\n"),
    "gemma3": _GEMMA3,
    "gemma4": _GEMMA4,
    "mistral3": _MISTRAL,
}


def architecture_of(fields: Fields) -> str:
    return fields.get("general.architecture", str, "")


def _is_ollamas(fields: Fields) -> bool:
    """Any other file without a template is a base model, which should not be given one."""
    own_keys = (KEY + key for key in ("eos_token_ids", "add_padding_token", "add_unknown_token"))
    named_so = fields.name.startswith("sha256-") or architecture_of(fields) == "gptoss"
    return named_so or any(key in fields for key in own_keys)


def _pre_tokenizer(fields: Fields) -> str:
    named, architecture = fields.get(KEY + "pre", str, "default"), architecture_of(fields)
    if architecture.startswith("granite") and named in ("refact", "default"):
        return "gpt-2"  # Granite 3 has Refact's vocabulary, but does not isolate digits.
    if named != "default":
        return named
    if fields.get(KEY + "tokens", list, [])[_LLAMA3_EOT : _LLAMA3_EOT + 1] == ["<|eot_id|>"]:
        return "llama-bpe"
    return _PRE_TOKENIZERS.get(architecture, named)


def with_gaps_filled(fields: Fields) -> Fields:
    architecture, kind = architecture_of(fields), fields.get(KEY + "model", str, "none")
    if kind == "gpt2":
        fields = fields.overlaid({KEY + "pre": _pre_tokenizer(fields)})
    if kind == "gemma4" or (architecture == "gemma4" and kind == "llama" and KEY + "merges" in fields):
        # The first files of Gemma 4 wrongly ask for no BOS.
        fields = fields.overlaid({KEY + "model": "gemma4", KEY + "add_bos_token": True})
    if architecture == "gemma3":
        fields = fields.with_defaults({KEY + "add_space_prefix": False})
    if architecture in _TEMPLATES and _is_ollamas(fields) and not fields.get(TEMPLATE, str, ""):
        fields = fields.overlaid({TEMPLATE: _TEMPLATES[architecture]})
    return fields
