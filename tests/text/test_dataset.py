"""Reading data sets, and finding the assistant's tokens in a chat."""

import json
import tracemalloc
from itertools import groupby
from pathlib import Path

import pytest

from convert.errors import ConvertError
from convert.sources.locate import locate
from convert.text.bundle import bundle
from convert.text.chat.builtin import ALPACA, CHATML, QWEN3
from convert.text.dataset.examples import Chat, Passage, example_of
from convert.text.dataset.files import data_file, examples
from convert.text.dataset.tokens import check_usable, tokenised
from tests.support.models import END, byte_tokenizer


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


SYSTEM = {"role": "system", "content": "Be brief."}
CHAT = [SYSTEM, user("Add\n1 and 1"), assistant("2, señor")]
ROW = json.dumps({"messages": CHAT})
CALL = {"name": "add", "arguments": {"a": 1}}
CALLING = assistant("") | {"tool_calls": [{"type": "function", "function": CALL}]}
RESULT = {"role": "tool", "content": "2"}
# It writes the system message into the last question, and refuses a tool's result that follows no call.
MOVING = """{%- for m in messages[1:] -%}
    {%- if m.role == 'tool' and not loop.previtem.tool_calls -%}{{ raise_exception('No call') }}{%- endif -%}
    {%- if m == messages | selectattr('role', 'eq', 'user') | list | last -%}{{ messages[0].content }}{%- endif -%}
    {%- if m.role != 'assistant' -%}[{{ m.content }}]
    {%- else -%}{{ m.tool_calls[0].function | tojson if m.tool_calls else m.content }}<|im_end|>{%- endif -%}
{%- endfor -%}"""


def read(content, name="data.jsonl"):
    Path(name).write_bytes(content.encode())
    return list(examples(data_file("eval_text", name)))


def text_with(template):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save("tokenizer.json")
    return bundle(locate("."), None, None, model_config={}, vocab_size=320, context_length=512, chat_template=template)


def scored_texts(example, text):
    tokens = tokenised(example, text)
    runs = groupby(zip(tokens.ids, tokens.is_scored, strict=True), key=lambda pair: pair[1])
    return [text.tokenizer.decode([id_ for id_, _ in run]) for is_scored, run in runs if is_scored]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [SYSTEM, user([{"type": "text", "text": "Add\n1 and 1"}]), CHAT[2] | {"tool_calls": None}]},
        {
            "system": "Be brief.",
            "conversations": [{"from": "human", "value": "Add\n1 and 1"}, {"from": "gpt", "value": "2, señor"}],
        },
        {"prompt": CHAT[:2], "completion": CHAT[2:], "messages": None},
        {"system": "Be brief.", "instruction": "Add", "input": "1 and 1", "output": "2, señor", "text": "Unused"},
    ],
    ids=["parts", "sharegpt", "completion", "alpaca"],
)
def test_every_shape_gives_the_same_tokens(row):
    text = text_with(CHATML)
    (example,) = read(json.dumps(row))
    assert tokenised(example, text) == tokenised(Chat(CHAT), text)


@pytest.mark.parametrize("name", ["data.jsonl", "data.json", "data.txt"])
@pytest.mark.parametrize(
    "content",
    [f"\ufeff{ROW}\r\n\r\n{ROW}\r\n\r\n", f"[{ROW},{ROW}]", json.dumps([{"messages": CHAT}] * 2, indent=2)],
    ids=["windows", "list", "indented list"],
)
def test_the_content_decides_how_a_file_is_read(content, name):
    assert read(content, name) == [Chat(CHAT), Chat(CHAT)]


def test_text_that_starts_with_a_bracket_is_text():
    assert "".join(passage.text for passage in read("[1] A {note}.", "notes")) == "[1] A {note}."


def test_tool_calls_are_read_from_openais_form_and_sharegpts():
    as_string = {"type": "function", "function": CALL | {"arguments": '{"a": 1}'}}
    openai = {"messages": [user("Hi"), assistant(None) | {"tool_calls": [as_string]}, RESULT], "tools": [CALL]}
    turns = [("human", "Hi"), ("function_call", json.dumps(CALL)), ("observation", "2")]
    sharegpt = {"conversations": [{"from": role, "value": value} for role, value in turns], "tools": json.dumps([CALL])}
    assert read(json.dumps([openai, sharegpt])) == [Chat([user("Hi"), CALLING, RESULT], [CALL])] * 2


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ('{"messages": [{"role": "assistant", "content": 0}]}', "has content that is not a string"),
        ('{"conversations": [{"from": "function_call"}]}', "has a message without content"),
        ('{"prompt": [], "completion": "Hi"}', "has messages as prompt, so it needs messages as completion"),
        (ROW[:-9], "is not valid JSON"),
        ("[" * 100_000, "is not valid JSON"),
        ("[1]", "is not a JSON object"),
        ('{"question": "?"}', "has the columns question"),
        ('{"text": 1}', "needs a string as text"),
        ('{"text": "\\ud83d"}', "has half of a Unicode surrogate pair"),
        ('{"messages": [1]}', "needs a list of JSON objects"),
        (json.dumps({"messages": CHAT[:2]}), "has no message from the assistant"),
        (json.dumps({"messages": [{"role": "bot", "content": ""}]}), "has a message with the role 'bot'"),
        (json.dumps({"messages": [user([{"type": "image"}])]}), "has content that is not text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_refused_with_its_line(row, words):
    with pytest.raises(ConvertError, match=f"eval_text=data.jsonl, line 1002 {words}"):
        read(f"{ROW}\n" * 1000 + f"\n{row}\n{ROW}\n")


def test_a_bad_row_of_a_list_on_one_line_is_refused_with_its_number():
    with pytest.raises(ConvertError, match=r"line 1 \(row 2\) has the columns"):
        read(f"[{ROW}, {{}}]")


def test_a_json_list_is_streamed():
    Path("data.json").write_text(json.dumps([{"text": "word " * 500}] * 2000))
    file = data_file("calibration", "data.json")
    sizes = []
    tracemalloc.start()
    count = sum(1 for _ in examples(file, sizes.append))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 2000
    assert sum(sizes) == file.path.stat().st_size
    assert peak < 2**20


def test_a_digest_depends_on_the_content_alone():
    assert Chat(CHAT, origin="line 1").digest == Chat(CHAT, origin="line 2").digest
    assert len({Chat(CHAT).digest, Chat(CHAT[1:]).digest, Passage("a").digest, Passage("b").digest}) == 4


def test_answers_are_found_where_the_template_drops_earlier_reasoning():
    chat = Chat([user("One"), assistant("<think>Hm</think>One"), user("Two"), assistant("<think>So</think>Two")])
    assert scored_texts(chat, text_with(QWEN3)) == ["One<|im_end|>", "<think>So</think>Two<|im_end|>"]


def test_a_call_is_scored_and_its_result_is_not_where_the_template_moves_the_system_message():
    chat = Chat([SYSTEM, user("Add"), CALLING, RESULT, assistant("2"), user("Thanks"), assistant("Bye")])
    assert scored_texts(chat, text_with(MOVING)) == [f"{json.dumps(CALL)}<|im_end|>", "2<|im_end|>", "Bye<|im_end|>"]


def test_a_note_counts_the_chats_whose_tool_calls_the_template_drops():
    calling = json.dumps({"messages": [SYSTEM, user("Hi"), CALLING, RESULT, assistant("2")]})
    Path("data.jsonl").write_text("\n".join([calling, ROW, calling]))
    file = data_file("calibration", "data.jsonl")
    (note,) = check_usable(file, text_with("{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"))
    assert "dropped from 2 of calibration's chats" in note
    assert check_usable(file, text_with(MOVING)) == []


def test_the_books_template_gets_the_books_input():
    text = text_with(ALPACA)
    tokens = tokenised(example_of({"instruction": "Add", "input": "1, 1", "output": "2"}, "A row"), text)
    assert text.tokenizer.decode(tokens.ids).endswith(f"Add\n\n### Input:\n1, 1\n\n### Response:\n2{END}")


def test_a_completion_of_a_string_needs_no_template():
    (example,) = read('{"prompt": "The sky is", "completion": " blue."}')
    assert scored_texts(example, text_with(None)) == [f" blue.{END}"]
