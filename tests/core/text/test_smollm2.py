"""The default model, downloaded as a user's would be, against transformers."""

from pathlib import Path

import pytest

from llamascope.core.hub.catalogue import DEFAULT_MODEL
from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.chat import Message
from llamascope.core.text.tokenizer import TextStream
from support.backends import assert_close, reference_logits
from support.data import missing, oracle
from support.vocabularies import TEXTS


@pytest.fixture(scope="module")
def model():
    try:
        return open_model(DEFAULT_MODEL)
    except UserError as error:
        missing(str(error))


@pytest.fixture(scope="module")
def expected(model):
    """Not `AutoTokenizer`, whose GPT-2 class leaves out the step of tokenizer.json that isolates digits."""
    return oracle("transformers").PreTrainedTokenizerFast.from_pretrained(model.source)


def test_ids_and_text_are_those_of_transformers(model, expected):
    for text in [*TEXTS, "a\x04b <|im_start|>x<repo_name>", Path(__file__).read_text("utf-8")]:
        assert model.tokenizer.encode(text) == (ids := expected.encode(text))
        assert "".join(TextStream(model.tokenizer).feed(ids)) == expected.decode(
            ids, skip_special_tokens=True
        )


def test_a_conversation_gives_the_prompt_and_the_logits_of_transformers(model, expected):
    torch = oracle("torch")
    messages = [Message("user", "Hi"), Message("assistant", "Hello!"), Message("user", "Name a colour.")]
    ids = model.tokenizer.encode_chat(model.chat.render(messages))
    assert (
        ids == expected.apply_chat_template([*map(vars, messages)], add_generation_prompt=True)["input_ids"]
    )
    assert model.stop_tokens == {expected.eos_token_id}
    theirs = oracle("transformers").AutoModelForCausalLM.from_pretrained(model.source, dtype=torch.float32)
    with torch.no_grad():
        assert_close(
            theirs(torch.tensor([ids])).logits[0].numpy(), reference_logits(model.weights, ids), exact=True
        )
