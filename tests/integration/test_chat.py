import csv
import io
import itertools
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import command, contents, first_batch, need

import lengthwise as lw

transformers = need("transformers")

TURNS = [("user", "2+2?"), ("assistant", "It is 4."), ("user", "Is it 4?"), ("assistant", " Four, née 4\n")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
END = "<|im_end|>\n"
EACH = "{% for m in messages %}"
ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer(pretrained):
    return transformers.AutoTokenizer.from_pretrained(pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"))


def said(tokenizer, row, column="text"):
    """Each stretch of targets, as text."""
    runs = itertools.groupby(zip(row[column].tolist(), row[f"{column}_mask"]), key=lambda pair: pair[1])
    return [tokenizer.decode([id for id, _ in run]) for is_target, run in runs if is_target]


def own_ids(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"]


def test_the_ids_are_the_templates_and_the_targets_are_the_assistants(tokenizer, write, tmp_path):
    path = write("chats.jsonl", json.dumps({"messages": MESSAGES}) + "\n\n" + json.dumps({"messages": MESSAGES[:2]}))
    chats = lw.read_chat(path, tokenizer)
    assert chats[0]["text"].tolist() == own_ids(tokenizer, MESSAGES)
    assert said(tokenizer, chats[0]) == ["It is 4." + END, " Four, née 4\n" + END]
    batch = first_batch(chats, lw.ModelInputs(labels="text"))
    assert batch.keys() == {"input_ids", "attention_mask", "labels"}
    assert tokenizer.decode([id for id in batch["labels"][1] if id != -100]) == "It is 4." + END
    assert command("prepare", "chat", path, tmp_path / "store", "--tokenizer", tokenizer.name_or_path).returncode == 0
    assert first_batch(lw.load(tmp_path / "store"), lw.ModelInputs(labels="text")) == batch
    packed = first_batch(chats, lw.Packed("text", 256))
    assert [id for id in packed["labels"][0] if id >= 0] == [id for row in batch["labels"] for id in row if id >= 0]


@pytest.mark.parametrize("truncates", [False, True])
def test_the_given_tokenizer_is_left_as_it_was(tokenizer, truncates):
    given = transformers.AutoTokenizer.from_pretrained(tokenizer.name_or_path)
    given("a", truncation=truncates, max_length=4 if truncates else None)
    before = given.chat_template, given.backend_tokenizer.truncation
    (row,) = lw.read_chat([MESSAGES], given, template=EACH + TURN + ASK)
    assert row["text"].tolist() == own_ids(tokenizer, MESSAGES, chat_template=EACH + TURN)
    assert (given.chat_template, given.backend_tokenizer.truncation) == before


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": {"user": "human", "assistant": "gpt"}[r], "value": text} for r, text in TURNS]},
        {"Messages": [{"Role": r.upper(), "Content": [{"type": "text", "text": text}]} for r, text in TURNS]},
        {"messages": json.dumps(MESSAGES), "id": 7},
        {"instruction": TURNS[2][1], "input": "", "output": TURNS[3][1], "history": [[TURNS[0][1], TURNS[1][1]]]},
        MESSAGES,
    ],
)
def test_every_format_gives_the_same_rows(tokenizer, record):
    assert contents(lw.read_chat([record], tokenizer)) == contents(lw.read_chat([{"messages": MESSAGES}], tokenizer))


def test_every_kind_of_file_gives_the_same_rows(tokenizer, write, tmp_path):
    records = [{"instruction": "Add, please", "input": f'"{n}"\n+ 1', "output": str(n + 1)} for n in range(3)]
    table = io.StringIO()
    csv.writer(table, delimiter=";").writerows([["Instruction", "Input", "Output"], *(r.values() for r in records)])
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    files = [write("a.json", json.dumps(records, indent=2)), write("a.csv", table.getvalue()), tmp_path / "a.parquet"]
    expected = contents(lw.read_chat(records, tokenizer))
    assert all(contents(lw.read_chat(file, tokenizer)) == expected for file in files)
    turns = [{"role": "user", "content": 'Add, please\n\n"0"\n+ 1'}, {"role": "assistant", "content": "1"}]
    assert expected[0]["text"] == own_ids(tokenizer, turns)


def test_a_prompt_is_no_target_whoever_speaks_in_it(tokenizer):
    unweighted = [MESSAGES[0], MESSAGES[1] | {"weight": 0}, *MESSAGES[2:]]
    for row in lw.read_chat(
        [{"prompt": MESSAGES[:3], "completion": MESSAGES[3:]}, {"messages": unweighted}], tokenizer
    ):
        assert row["text"].tolist() == own_ids(tokenizer, MESSAGES) and said(tokenizer, row) == [TURNS[3][1] + END]


def test_preference_pairs(tokenizer):
    bad = {"role": "assistant", "content": "No."}
    records = [
        {"chosen": MESSAGES, "rejected": [*MESSAGES[:3], bad], "prompt": "2+2?"},
        {"prompt": MESSAGES[:3], "chosen": MESSAGES[3:], "rejected": [bad]},
        {"conversations": MESSAGES[:3], "chosen": MESSAGES[3], "rejected": "No."},
    ]
    pairs = lw.read_chat(records, tokenizer)
    for row in pairs:
        assert row["rejected"].tolist() == own_ids(tokenizer, [*MESSAGES[:3], bad])
        assert said(tokenizer, row, "chosen") + said(tokenizer, row, "rejected") == [TURNS[3][1] + END, "No." + END]
    step = next(iter(lw.Steps(pairs, size=3)))
    assert step.rows == 3 and {"chosen", "chosen_mask", "rejected", "rejected_mask"} <= next(iter(step)).keys()


MARKING = (
    "{{ m.role }}:\n{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}!{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
)
THINKING = TURN.replace("{{ m.content", "{{ '[think]' if loop.last and m.role == 'assistant' }}{{ m.content")
INST = "{{ '[INST] %s [/INST]' % m.content if m.role == 'user' else ' %s<|im_end|>' % m.content.strip() }}{% endfor %}"
ENDINGS = "{{ '<|endoftext|>' if loop.last and m.role == 'assistant' else '<|im_end|>' }}"
LAST_TOKEN = "{% if not add_generation_prompt %}<|endoftext|>{% endif %}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (EACH + MARKING, ["It is 4.!", "Four, née 4!"]),
        (EACH + TURN + ASK + LAST_TOKEN, ["It is 4." + END, TURNS[3][1] + END + "<|endoftext|>"]),
        (EACH + THINKING + ASK, ["It is 4." + END, "[think]" + TURNS[3][1] + END]),
        (EACH + TURN + "<|im_start|>assistant\n{{ '' }}", ["It is 4." + END, TURNS[3][1] + END]),
        (EACH + TURN.replace("<|im_end|>", ENDINGS) + ASK, ["It is 4." + END, TURNS[3][1] + "<|endoftext|>\n"]),
        (EACH + INST, [" It is 4.<|im_end|>", " Four, née 4<|im_end|>"]),
    ],
)
def test_templates_of_every_make(tokenizer, template, expected):
    row = lw.read_chat([{"messages": MESSAGES}], tokenizer, template=template)[0]
    assert row["text"].tolist() == own_ids(tokenizer, MESSAGES, chat_template=template)
    assert said(tokenizer, row) == expected


def test_calls_of_tools_are_targets_and_their_results_are_not(tokenizer):
    call = {"name": "add", "arguments": {"a": 2}}
    turns = [("human", "2+2?"), ("function_call", json.dumps(call)), ("observation", "4"), ("gpt", "Four.")]
    shared = {"conversations": [{"from": role, "value": text} for role, text in turns], "tools": '[{"name": "add"}]'}
    calling = {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]}
    open_ai = {
        "messages": [MESSAGES[0], calling, {"role": "tool", "content": "4"}, {"role": "gpt", "content": "Four."}]
    }
    chats = lw.read_chat([shared, open_ai], tokenizer)
    assert [said(tokenizer, row) for row in chats] == [[json.dumps(call) + END, "Four." + END]] * 2
    assert list(chats.left_out.values()) == [1]
    calls = "{% for call in m.tool_calls or [] %}CALL {{ call.function.name }}{% endfor %}{{ m.content"
    chats = lw.read_chat([shared], tokenizer, template="{{ tools }}" + EACH + TURN.replace("{{ m.content", calls) + ASK)
    assert said(tokenizer, chats[0]) == ["CALL add" + END, "Four." + END] and not chats.left_out
    chats = lw.read_chat([shared], tokenizer, template=EACH + THINKING.replace("{{ m.content", calls) + ASK)
    assert said(tokenizer, chats[0]) == ["CALL add" + END, "[think]Four." + END]


def test_a_table_adds_no_arguments_to_a_call(tokenizer, tmp_path):
    calls = [{"role": "assistant", "tool_calls": [{"function": {"arguments": {name: 1}}}]} for name in "xy"]
    records = [{"messages": [MESSAGES[0], call]} for call in calls]
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert contents(lw.read_chat(tmp_path / "a.parquet", tokenizer)) == contents(lw.read_chat(records, tokenizer))


def test_the_assistant_may_speak_first(tokenizer):
    row = lw.read_chat([[{"role": "assistant", "content": "You"}, *MESSAGES[:2]]], tokenizer)[0]
    assert said(tokenizer, row) == ["You" + END, "It is 4." + END]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [{"role": "customer", "content": "a"}]}', "line 2: the role 'customer' .* roles="),
        ('{"messages": [{"role": "user", "content": "a"}]}', "line 2: the assistant says nothing"),
        ('{"messages": [{"role": "user"}, {"role": "assistant", "content": "a"}]}', "line 2: .* None, not text"),
        ('{"prompt": "a", "completion": "b", "label": false}', "line 2: .* to avoid"),
        ('{"prompt": "a", "output": "b", "response": "c"}', "line 2: .* which differ"),
        ('{"text": "a"}', "line 2: its keys are 'text'"),
        ('{"prompt": "a", ', "line 2: not JSON"),
    ],
)
def test_a_bad_chat_is_named_or_counted(tokenizer, write, line, message):
    path = write("a.jsonl", f'{{"prompt": "a", "completion": "b"}}\n{line}\n')
    with pytest.raises(ValueError, match=message):
        lw.read_chat(path, tokenizer)
    assert lw.read_chat(path, tokenizer, on_error="skip").left_out == {"bad chats": 1}


def test_options_and_their_absence(tokenizer, pretrained):
    renamed = [{"role": "Customer", "content": "2+2?"}, MESSAGES[1]]
    chats = lw.read_chat([renamed, MESSAGES], tokenizer, roles={"customer": "user"}, max_length=50)
    assert chats[0]["text"].tolist() == own_ids(tokenizer, MESSAGES[:2])
    assert chats.left_out == {"rows above max_length": 1}
    with pytest.raises(ValueError, match="no chat template"):
        lw.read_chat([MESSAGES], pretrained("openai-community/gpt2"))
    with pytest.raises(ValueError, match="leaves out a 'system' message"):
        template = EACH.replace("messages", "messages if m.role != 'system'") + TURN + ASK
        lw.read_chat([{"system": "Be brief.", "messages": MESSAGES}], tokenizer, template=template)
    with pytest.raises(ValueError, match="Read the two kinds apart"):
        lw.read_chat([MESSAGES, {"prompt": "a", "chosen": "b", "rejected": "c"}], tokenizer)


def test_public_files(tokenizer, data):
    records = json.loads(next((data / "alpaca").iterdir()).read_text(encoding="utf-8"))
    alpaca = lw.read_chat(data / "alpaca", tokenizer)
    assert [said(tokenizer, row)[0].strip() for row in alpaca] == [(r["output"] + END).strip() for r in records]
    assert lw.Steps(alpaca, lw.ModelInputs(labels="text"), size=32, device="cpu").report().padding < 0.08
    assert sum(len(said(tokenizer, row)) for row in lw.read_chat(data / "chat", tokenizer)) == 746 + 211
    assert len(lw.read_chat(data / "preference", tokenizer)) == 300
