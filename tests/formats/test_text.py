import gzip
import json
import unicodedata

import pytest
from helpers import linux_only, python, texts, word_tokenizer
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.formats.lines import line_blocks
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import Table

NAMES = ["Zoë", "l'île", "a b", "한글"]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(NAMES),
        "\ufeff" + "\r\n".join(NAMES) + "\r\n",
        "\r".join(NAMES),
        "\n\n" + " \t\n \n".join(NAMES) + "\n\n",
        unicodedata.normalize("NFD", "\n".join(NAMES)),
    ],
)
def test_lists_as_people_save_them(write, content):
    for path in (write("a.txt", content), write("b.TXT.GZ", gzip.compress(content.encode()))):
        dataset = lw.read_text(path)
        assert texts(dataset) == NAMES and dataset.vocab().tokens[3:] == tuple(sorted(set("".join(NAMES))))


@given(st.text(st.sampled_from("ab\r\né😀"), max_size=40), st.integers(1, 9))
def test_blocks_hold_the_lines_wherever_they_are_cut(tmp_path, text, size):
    (tmp_path / "a").write_bytes(text.encode())
    lines = [
        (b.first + at, line)
        for b in line_blocks(tmp_path / "a", size=size)
        for at, line in enumerate(b.data.decode().splitlines())
        if line
    ]
    assert lines == [(number, line) for number, line in enumerate(text.splitlines(), 1) if line]


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=9), min_size=1), st.sampled_from(["char", "byte", list]))
def test_tokenizers_match_encode_and_round_trip(rows, tokenizer):
    dataset = lw.from_rows(({"text": row} for row in [*rows, "a"]), text="text", tokenizer=tokenizer)
    for row, found in zip(rows, dataset):
        assert found["text"].tolist() == dataset.vocab().encode(row).tolist()
        assert tokenizer is list or dataset.vocab().decode(found["text"]) == unicodedata.normalize("NFC", row)


def test_separator_and_counted_filters(write):
    dataset = lw.read_text(write("a.csv", "ann, bo,\nx,christopher\n\n"), separator=",", min_length=2, max_length=5)
    assert texts(dataset) == ["ann", "bo"]
    assert dataset.left_out == {"blank lines": 2, "rows below min_length": 1, "rows above max_length": 1}


def test_jamo(write):
    dataset = lw.read_text(write("a.txt", "한글\n"), normalize="NFD", out=write("x", "").with_name("s"))
    assert dataset.lengths().tolist() == [6] and texts(dataset) == ["한글"] and dataset.vocab().normalize == "NFD"
    assert lw.read_text(write("b.txt", "글"), vocab=dataset.vocab()).lengths().tolist() == [3]


def test_a_reused_vocabulary(write, tmp_path):
    vocab = lw.read_text(write("a.txt", "abc")).vocab()
    assert (vocab.pad_id, vocab.bos_id, vocab.eos_id, len(vocab)) == (0, 1, 2, 6)
    vocab.save(tmp_path / "v.json")
    other = write("b.txt", "c\n\nbß\n")
    with pytest.raises(ValueError, match=r"b.txt, line 3: 'ß' \(U\+00DF\)"):
        lw.read_text(other, vocab=tmp_path / "v.json")
    assert [row["text"].tolist() for row in lw.read_text(other, vocab=vocab, unknown=True)] == [[5], [4, 6]]


def test_functions(write):
    path = write("a.txt", "to be\nor not to be\n")
    words = lw.read_text(path, tokenizer=str.split)
    assert texts(words) == ["to be", "or not to be"] and len(words.vocab()) == 7
    assert lw.read_text(path, tokenizer=lambda line: [len(line), 70_000])[1]["text"].tolist() == [12, 70_000]
    with pytest.raises(ValueError, match="list of strings or of ids"):
        lw.read_text(path, tokenizer=len)


def test_a_hugging_face_tokenizer_is_stored_and_cuts_nothing(write, tmp_path):
    lines = ["the cat sat", "on the mat " * 20 + "today"]
    words = ["<|endoftext|>", "the", "cat", "sat", "on", "mat", "today"]
    tokenizer = word_tokenizer(words, truncation={"max_length": 4, "stride": 0, "strategy": "LongestFirst"})
    expected = [[words.index(word) for word in line.split()] for line in lines]
    lw.read_text(write("a.txt", "\n".join(lines)), tokenizer=tokenizer, out=tmp_path / "s")
    dataset = lw.load(tmp_path / "s")
    assert [row["text"].tolist() for row in dataset] == expected and texts(dataset) == lines
    assert dataset.vocab().eos_id == dataset.vocab().bos_id == 0
    for derived in (
        dataset.map(lambda row: {"x": row["text"]}),
        lw.from_arrow(dataset.to_arrow().rename_columns(["x"])),
    ):
        assert next(iter(lw.Loader(derived, lw.NextToken("x"), batch_size=1)))["inputs"][0, 0] == 0


CELLS = ["plain", 'she said "hi", twice', "two\nlines", "NA"]
TABLES = {
    "a.csv": 'id,text\n1,plain\n2,"she said ""hi"", twice"\n3,"two\nlines"\n4,NA\n',
    "b.CSV": "\ufeffExport of May;\r\n\r\nID; Text \r\n1; plain\r\n;\r\n"
    '2;"she said ""hi"", twice"\r\n \r\n3;"two\r\nlines"\r\n4;NA',
    "c.tsv": '"text"\t"id"\n"plain"\t"1"\n"she said ""hi"", twice"\t"2"\n"two\nlines"\t"3"\n"NA"\t"4"\n',
    "d.csv": 'sep=|\nid|text\n1|plain|\n2|"she said ""hi"", twice"|\n3|"two\nlines"|\n4|NA|\n',
    "e.jsonl": "\n\n".join(json.dumps({"id": [1, "x"][at % 2], "Text": cell}) for at, cell in enumerate(CELLS)),
    "f.json": json.dumps([{"text": cell} for cell in CELLS], indent=2),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(write, name):
    assert texts(lw.read_text(write(name, TABLES[name]), "text")) == CELLS


@pytest.mark.parametrize("size", [8, 11, 23])
def test_a_quoted_cell_may_span_blocks(write, size):
    table = Table(
        write("a.csv", "id,text\n" + TABLES["a.csv"].partition("\n")[2] * 3), TableOptions(), ["text"], block_chars=size
    )
    assert [cell for block in table.blocks() for cell in block.texts([1])[0].to_pylist()] == CELLS * 3


def test_bare_quotes_swallow_no_rows(write):
    rows = ['"Stop, he said', "and then, at last", 'went on."', '"Quoted."']
    for delimiter in "|\t":
        path = write("a.txt", "".join(f"x{at}{delimiter}{row}\n" for at, row in enumerate(rows)))
        assert texts(lw.read_text(path, 1)) == rows


def test_several_columns_labels_and_aligned_files(write):
    table = lw.read_text(write("a.csv", "en,de,kind\nyes,ja,b\nno,,a\n"), ["en", "de"], label="kind")
    assert (texts(table, "en"), texts(table, "de"), texts(table, "label")) == (["yes", "no"], ["ja", ""], ["b", "a"])
    pairs = lw.read_text({"en": write("en", "yes\n\nno\n\n"), "de": write("de", "ja\n\n\n")})
    assert (texts(pairs, "en"), texts(pairs, "de")) == (["yes", "no"], ["ja", ""])
    assert table.vocab("en") == table.vocab("de")
    with pytest.raises(ValueError, match="not aligned"):
        lw.read_text({"en": write("en", "yes\nno\n"), "de": write("de", "ja\n")})


def test_numbers_as_labels(write):
    train = lw.read_text(write("a.csv", "text,y\n" + "".join(f"a,{n}\n" for n in range(12)) + "b,1.0\n"), label="y")
    assert [row["label"] for row in train] == [*range(12), 1]
    test = lw.read_text(write("b.jsonl", '{"text": "b", "y": 11, "score": NaN}'), label="y", vocab=train)
    assert test[0]["label"] == 11 and test.vocab("text") == train.vocab("text")


def test_tables_of_one_column(write):
    assert texts(lw.read_text(write("a.csv", 'text\nhello; world\n"a, b"\n'), "text")) == ["hello; world", "a, b"]
    assert texts(lw.read_text(write("a.json", '["a", "b"]'))) == ["a", "b"]
    assert texts(lw.read_text(write("b.csv", "anna,F,n/a\nbob,M,4\n"), 0)) == ["anna", "bob"]


def test_a_folder_without_its_stray_files(write):
    for name in (".DS_Store", "._a.txt", "README.md"):
        write(f"d/{name}", b"\0\1")
    assert texts(lw.read_text(write("d/a.txt", "x").parent)) == ["x"]


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.txt", "", None, "a.txt gives no rows"),
        ("a.txt", "\n \n", None, "no rows.*blank lines"),
        ("a.txt", "ok\nZoë".encode("cp1252"), None, "a.txt, line 2: this is not utf-8.*encoding="),
        ("a.txt", "ok".encode("utf-16-le"), None, "line 1.*NUL"),
        ("a.txt.gz", gzip.compress(b"abc" * 99)[:-9], None, "cut or damaged"),
        ("a.csv", "id,text\n1,a\n", "txt", "no column 'txt'.*'id', 'text'"),
        ("a.csv", "id,name\n1,a\n", None, "is a table.*'id', 'name'"),
        ("a.csv", "id,text\n1,a\n\n2,b,c\n3,d\n", "text", "line 4: the row has 3 cells"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', "text", "line 3.*quoted=False"),
        ("a.csv", "id,text\n", "text", "no rows"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": null}\n', "text", "line 3: 'text' is None"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "text", "line 2: not JSON"),
    ],
)
def test_bad_files(write, name, content, column, message):
    with pytest.raises(ValueError, match=message):
        lw.read_text(write(name, content), column)


def test_another_encoding(write):
    for encoding in ("cp1252", "utf-16"):
        assert texts(lw.read_text(write("a.txt", "Zoë\r\nx".encode(encoding)), encoding=encoding)) == ["Zoë", "x"]


@linux_only
@pytest.mark.parametrize(
    ("line", "message"), [(b"a" * 1024, "over the limit of 64 MiB"), (b"a" * 1023 + b"\n", "200 times")]
)
def test_limits_hold_under_a_memory_cap(write, line, message):
    code = """
import resource, sys, lengthwise as lw
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
lw.read_text(sys.argv[1], workers=2)
"""
    bomb = write("a.txt.gz", gzip.compress(line * 2**14) * 1000)  # 16 GB
    assert message in python(code, bomb, check=False).stderr.splitlines()[-1]


def test_real_lists(data):
    towns = lw.read_text(data / "villes/villes.txt")
    assert (len(towns), (towns.lengths() + 1).sum(), len(towns.vocab())) == (36_583, 464_074, 46)
    assert len(lw.read_text(data / "makemore-names/names.txt")) == 32_033
    assert len(lw.read_text(data / "arabic-words/list.txt")) == 799
    assert lw.read_text(data / "tinyshakespeare/input.txt").left_out == {"blank lines": 7223}
    assert len(lw.read_text(data / "self-instruct/seed_tasks.jsonl", "instruction")) == 175
    assert len(lw.read_text({side: data / f"multi30k/train.{side}.gz" for side in ("en", "de")})) == 29_000


def test_real_jamo(data):
    path = data / "kss-transcript/transcript.v.1.4.txt"
    expected = [line.split("|")[2].strip() for line in path.read_text(encoding="utf-8").splitlines()]
    dataset = lw.read_text(path, 2, normalize="NFD")
    assert texts(dataset) == expected
    assert dataset.lengths().tolist() == [len(unicodedata.normalize("NFD", line)) for line in expected]


def test_a_file_is_read_once_unless_it_is_named_twice(write, tmp_path):
    first = write("d/a.txt", "a")
    write("d/e/b.txt", "b")
    write("d/a.txt~", "old")
    for paths in ([tmp_path / "d", first], [tmp_path / "d", tmp_path / "d/e"], tmp_path / "**/*[!~]"):
        assert sorted(texts(lw.read_text(paths))) == ["a", "b"]
    assert texts(lw.read_text([first, first])) == ["a", "a"]
    write("d/a.txt.gz", gzip.compress(b"a"))
    with pytest.raises(ValueError, match="beside its packed copy"):
        lw.read_text(tmp_path / "d")


@pytest.mark.parametrize("separator", [None, ";"])
def test_a_fault_among_many_tiny_files_names_its_own(write, tmp_path, separator):
    for number in range(30):
        write(f"d/{number:02}.txt", "a;b\n\nz\n" if number == 17 else "a\nb;a")
    with pytest.raises(ValueError, match=r"17\.txt, line 3: 'z'"):
        lw.read_text(tmp_path / "d", vocab=lw.Vocab.build("char", "ab;"), separator=separator)


def test_a_stray_carriage_return_does_not_shift_aligned_files(write):
    pairs = lw.read_text({"en": write("en", "one\rmore\r\ntwo\r\n"), "de": write("de", "eins\rzwei\r")})
    assert (texts(pairs, "en"), texts(pairs, "de")) == (["one\rmore", "two"], ["eins", "zwei"])


@given(st.text("aé𝄞\r\n", min_size=1), st.integers(4, 9), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_blocks_hold_the_same_lines_wherever_they_are_cut(tmp_path_factory, text, size, encoding):
    path = tmp_path_factory.mktemp("lines") / "a.txt"
    path.write_bytes(text.encode(encoding))
    blocks = list(line_blocks(path, encoding.removesuffix("-sig"), size))
    assert b"".join(block.data for block in blocks).decode() == "".join(f"{line}\n" for line in text.splitlines())


def test_tables_that_were_joined_end_to_end(write):
    path = write("a.csv", 'text,label\ntext,a\n"text",label\nb,b\n')
    dataset = lw.read_text(path, label="label")
    assert (texts(dataset), texts(dataset, "label")) == (["text", "b"], ["a", "b"])
    with pytest.raises(ValueError, match="line 4: the label 'b'"):
        lw.read_text(path, label="label", label_vocab=["a"])


def test_scores_are_not_taken_for_classes(write):
    path = write("a.csv", "text,y\na,0.5\nb,10.5\nc,2\n")
    with pytest.raises(ValueError, match="look like scores"):
        lw.read_text(path, label="y")
    assert [row["label"] for row in lw.read_text(path, label="y", label_vocab=[0.5, 2, 10.5])] == [0, 2, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("line", [1, 9, 30])
@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_a_bad_byte_names_its_line_in_any_block(write, encoding, line, end):
    path = write("a.txt", end.join([b"ab"] * (line - 1) + [b"a\x81"] + [b"ab"] * 9) + end)
    with pytest.raises(ValueError, match=f"line {line}: this is not"):
        list(line_blocks(path, encoding, 16))


@pytest.mark.parametrize("damage", [{"unk_id": []}, {"eos_id": 9}, {"tokens": ["<pad>", "<bos>", "<eos>", {}]}])
def test_a_damaged_vocabulary_is_named(write, damage):
    path = write("vocab.json", json.dumps(lw.Vocab.build("char", "ab").to_json() | damage))
    with pytest.raises(ValueError, match="vocab.json is not a vocabulary"):
        lw.Vocab.load(path)
