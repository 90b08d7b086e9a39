import psutil
import pytest

from llamascope.core.system.errors import UserError
from llamascope.core.text import chat
from llamascope.core.text.chat import ChatTemplate, Message
from support import in_transformers

CONVERSATION = [
    Message("system", "Be brief."),
    Message("user", 'Is {{ 7 * 7 }} <b>"é"</b>?\n'),
    Message("assistant", "<think>Hm</think> No."),
    Message("user", "🦙"),
]


def test_a_template_renders_as_in_transformers():
    source = """{{ bos_token }}{% set state = namespace(turns=0) %}
    {% for message in messages %}
        {% if message.role == 'system' %}{% continue %}{% endif %}
        {% set state.turns = state.turns + 1 %}
        {% generation %}{{ message.content.split('</think>')[-1] | trim }}{% endgeneration %}
        {{ message | tojson }} {{ message | tojson(indent=2) }}{{ eos_token }}
    {% endfor %}
    {% if tools is not none %}tools{% endif %}
    {% if add_generation_prompt %}{{ state.turns }} {{ strftime_now('%%') }}{% endif %}
"""
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    expected = in_transformers.render(source, [*map(vars, CONVERSATION)], tokens)
    assert ChatTemplate(source, tokens).render(CONVERSATION) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "failed: Roles must alternate"),
        ("{% for %}", "failed: Expected an expression"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% for _ in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "more than 8,000,000 characters"),
    ],
)
def test_a_bad_template_gives_a_clear_error(source, message):
    with pytest.raises(UserError, match=message):
        ChatTemplate(source).render(CONVERSATION)


@pytest.mark.parametrize(
    ("limit", "value", "source", "message"),
    [
        (
            "MAX_SECONDS",
            0.5,
            "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}",
            "0.5 s",
        ),
        ("MAX_SECONDS", 0.5, "{{ 9 ** (9 ** 9) > 0 }}", "0.5 seconds"),
        ("MAX_MEMORY_BYTES", 50 * 10**6, "{{ ('x' * 200000000).count('xx') }}", "50 MB"),
    ],
)
def test_a_runaway_template_is_ended(monkeypatch, limit, value, source, message):
    monkeypatch.setattr(chat, limit, value)
    before = set(psutil.Process().children())
    with pytest.raises(UserError, match=message):
        ChatTemplate(source).render(CONVERSATION)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    "delay",
    [
        "while time.process_time() < 0.7: pass",
        "json.load = lambda file, load=json.load: time.sleep(0.7) or load(file)",
    ],
    ids=["slow start", "no turn on a core"],
)
def test_only_a_templates_own_work_counts_towards_its_limit(tmp_path, monkeypatch, delay):
    slowed = tmp_path / "slowed.py"
    slowed.write_text(f"import json, time\n{delay}\n{chat._RENDERER.read_text()}")
    monkeypatch.setattr(chat, "_RENDERER", slowed)
    monkeypatch.setattr(chat, "MAX_SECONDS", 0.3)
    assert ChatTemplate("{{ messages[0].content }}").render(CONVERSATION) == "Be brief."


@pytest.mark.parametrize(
    ("for_system", "expected"),
    [
        ("[{{ turn.content }}]", ("[Be brief.]Hi", False)),
        ("{{ raise_exception('System role not supported') }}", ("Be brief.\n\nHi", True)),
        ("", ("Be brief.\n\nHi", True)),
    ],
)
def test_a_system_prompt_opens_the_first_turn_if_the_template_refuses_or_drops_it(for_system, expected):
    source = f"{{% if turn.role == 'system' %}}{for_system}{{% else %}}{{{{ turn.content }}}}{{% endif %}}"
    template = ChatTemplate("{% for turn in messages %}" + source + "{% endfor %}")
    assert template.render_with_system("Be brief.", [Message("user", "Hi")]) == expected
