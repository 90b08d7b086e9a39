import html
import json
import math
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llamascope.core.results.exports import Result, to_text
from llamascope.core.results.tables import to_markdown
from support.results import record

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@settings(deadline=None, derandomize=True, database=None, max_examples=500)
@given(st.text("a1 _*`~<>[]()!&#;\\|:/", min_size=1, max_size=12))
@example("<b>x *y* __z__ ~~w~~")
@example("![a](b) <a@b.c> &amp; a\\|b")
def test_a_name_in_a_markdown_table_is_shown_as_it_was_typed(name):
    page = MARKDOWN.render(to_markdown(["name", "n"], [[name, "1"]]))
    assert re.findall("<td>(.*)</td>", page) == [html.escape(" ".join(name.split())), "1"]


def test_ordinary_names_need_no_escapes_and_control_characters_are_replaced():
    plain = ["Q4_K_M", r"C:\models", "c[0x0][0x28]", "<1%"]
    assert re.findall(r"[^|\s]+", to_markdown(plain, [["\x1b[2J", "\x9b", "\0", "a\nb"]]))[:4] == plain
    assert to_markdown(["name"], [["\x1b[2J\x9b\0"]]).replace("\n", "").isprintable()


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_json_has_null_for_what_is_not_a_number(form):
    text = to_text([Result(record(model="NaN", gb_s=math.nan, kernel_us={"up": math.inf}))], form)
    row = json.loads(text.strip("[]\n"), parse_constant=pytest.fail)
    assert (row["model"], row["gb_s"], row["kernel_us"]) == ("NaN", None, {"up": None})


def test_a_table_says_which_results_were_taken_beside_other_work():
    lines = to_text([Result(record(busy=busy)) for busy in (True, False, None)], "md").splitlines()[2:]
    assert ["beside other work" in line for line in lines] == [True, False, False]
