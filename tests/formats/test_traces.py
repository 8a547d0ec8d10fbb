import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers import texts
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw

STEPS = range(30)
EXPECTED = np.float32([[n / 4, -n % 7] for n in STEPS])
START = datetime(2024, 1, 31, 23, 59, 59)


def table(header, *columns, delimiter=",", end="\n"):
    rows = [delimiter.join(map(str, row)) for row in zip(*columns)]
    return end.join([header, *rows] if header else rows) + end


def with_clock(name, stamp, **options):
    return table(name and f"{name},x,y", map(stamp, STEPS), *EXPECTED.T, **options)


def dated(form):
    return lambda n: (START + timedelta(seconds=n / 10)).strftime(form)


CLEAN = with_clock("time", lambda n: n / 10)
FORMS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "header case": CLEAN.replace("time,x,y", " Time (s) , X,Y "),
    "title": "Walk of 3 May,,\nrate,10\n\n" + CLEAN,
    "units row": CLEAN.replace("x,y\n", "x,y\ns,g,g\n"),
    "empty rows": CLEAN.replace("\n0.5", "\n\n,,\n  \n0.5") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "other order": table("y,label,x,t", EXPECTED[:, 1], [3] * 30, EXPECTED[:, 0], np.arange(30) / 10),
    "newest first": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    "no header": with_clock("", lambda n: n / 10),
    "no clock": table("x,y", *EXPECTED.T),
    "epoch ms": with_clock("timestamp", lambda n: 1_700_000_000_000 + 100 * n),
    "epoch ns": with_clock("time", lambda n: 1_700_000_000 * 10**9 + 10**8 * n + 1),
    "uptime ms": with_clock("time", lambda n: 5000 + 100 * n),
    "iso": with_clock("date", dated("%Y-%m-%dT%H:%M:%S.%f")),
    "zone": with_clock("date", dated("%Y-%m-%d %H:%M:%S.%f+02:00")),
    "day first": with_clock("date", dated("%d/%m/%Y %H:%M:%S.%f")),
    "month first": with_clock("date", dated("%m/%d/%Y %I:%M:%S.%f %p")),
    "past midnight": with_clock("time", dated("%H:%M:%S.%f")),
    "month name": with_clock("date", dated("%d %b %Y %H:%M:%S.%f")),
    "date and time": with_clock("Date,Time", dated("%d.%m.%Y,%H:%M:%S.%f")),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_people_save_them(write, tmp_path, form):
    write("walk/a.CSV", FORMS[form]), write("walk/b.csv", FORMS[form])
    write("walk/._a.csv", b"\0"), write("walk/README.txt", "about"), write("labels.txt", "1. walk")
    dataset = lw.read_traces(tmp_path, rate=10)
    assert len(dataset) == 2 and all(np.allclose(row["signal"], EXPECTED, atol=1e-5) for row in dataset)
    assert dataset[1]["file"] == "walk/b.csv" and texts(dataset, "label") == ["walk"] * 2


def test_sensors_are_aligned_by_time(write):
    fast, slow = np.arange(500) / 100, np.arange(100) / 20 + 0.003
    write("run/1_accelerometer.csv", table("time,x", 1.7e9 + fast, fast))
    path = write("run/1_gyroscope.csv", table("time,x", 1.7e9 + slow, slow))
    for rate in (100, 50, 7):
        dataset = lw.read_traces(path.parent.parent, rate, keep_time=True)
        signal = dataset[0]["signal"]
        assert len(signal) == int(4.95 * rate + 1e-6) + 1
        assert np.allclose(signal, np.arange(len(signal))[:, None] / rate + [0.003, 0.003, 0], atol=1e-5)
    assert dataset.settings("signal") == {"channels": ["accelerometer.x", "gyroscope.x", "time"], "rate": 7}


@given(st.lists(st.tuples(st.integers(5, 15), st.integers(-99, 99)), min_size=2, max_size=40))
def test_interpolation_matches_numpy(write, samples):
    times, values = np.cumsum([step for step, _ in samples]), [value for _, value in samples]
    signal = lw.read_traces(write("a.csv", table("time_ms,x", times, values)), 500)[0]["signal"]
    assert np.allclose(signal[:, 0], np.interp(np.arange(times[0], times[-1] + 1, 2), times, values), atol=1e-4)


@pytest.mark.parametrize(("rate", "count"), [(25, 2000), (30, 2000), (10, 150)])
def test_going_down_does_not_alias(write, rate, count):
    t = np.arange(count) / 100
    path = write("a.csv", table("time,slow,swift", t, np.sin(2 * np.pi * t), 9 + np.sin(2 * np.pi * 41 * t)))
    signal = lw.read_traces(path, rate)[0]["signal"]
    error = np.abs(signal - np.stack([np.sin(2 * np.pi * np.arange(len(signal)) / rate), np.full(len(signal), 9)], 1))
    assert error[4:-4].max() < 0.06 and error.max() < 0.5


def test_repeats_gaps_and_pauses(write):
    path = write(
        "a.csv", table("time,x", [0, 0.1, 0.1, 0.2, 0.5, 0.4, 0.6, 0.7, 60, 60.1], [0, 0, 2, 2, 5, 4, "", 7, 8, 9])
    )
    dataset = lw.read_traces(path, 10)
    assert [row["signal"].round(4).ravel().tolist() for row in dataset] == [[0, 1, 2, 3, 4, 5, 6, 7], [8, 9]]
    assert dataset.left_out == {"missing values, bridged": 1, "samples with a repeated stamp, averaged": 1}
    assert lw.read_traces(path, 10, max_gap=100).lengths().tolist() == [602]


def test_a_clock_too_coarse_for_its_samples(write):
    path = write("a.csv", table("time,x", 1_700_000_000 + np.arange(7, 63) // 10, range(56)))
    assert np.allclose(lw.read_traces(path, 10)[0]["signal"].ravel(), range(56), atol=1e-4)


def test_without_a_rate_samples_stay_as_recorded(write, tmp_path):
    write("a.csv", table("time_ms,x", [0, 11, 19, 30, 40], [1, 5, 2, 8, 3]))
    dataset = lw.read_traces(tmp_path)
    assert dataset[0]["signal"].ravel().tolist() == [1, 5, 2, 8, 3] and dataset.settings("signal")["rate"] == 100
    write("b.csv", table("time_ms,x", [0, 20, 40], [1, 2, 3]))
    with pytest.raises(ValueError, match="b.csv is at 50 Hz.*rate"):
        lw.read_traces(tmp_path)


def test_labels_keep_their_ids(write, tmp_path):
    for name in ("train/walk", "train/run", "train/sit", "test/walk", "test/sit"):
        write(f"{name}/a.csv", CLEAN)
    vocab = lw.read_traces(tmp_path / "train").vocab("label")
    assert vocab.tokens == ("run", "sit", "walk") and vocab.pad_id is None
    assert [row["label"] for row in lw.read_traces(tmp_path / "test", vocab=vocab)] == [1, 2]
    one_hot = lw.read_traces(tmp_path / "test", vocab=vocab, one_hot=True)
    batch = next(iter(lw.Loader(one_hot, lw.Windows("signal", 30), keep="label", batch_size=2, order="sequential")))
    assert batch["label"].tolist() == [[0, 1, 0], [0, 0, 1]]
    with pytest.raises(ValueError, match="'jump' is not among"):
        lw.read_traces(write("new/jump/a.csv", CLEAN).parent.parent, vocab=vocab)


def test_no_subject_or_sample_is_on_two_sides(write, tmp_path):
    for number in range(6):
        write(f"s{number % 3}-walk-{number}.csv", table("x", np.arange(20) + 100 * number))
    sides = lw.read_traces(tmp_path, pattern="{subject}-{label}-*").split(0.67, group="subject")
    batches = [next(iter(lw.Loader(side, lw.Windows("signal", 8, 2), keep="subject", batch_size=99))) for side in sides]
    for key in ("subject", "signal"):
        assert not set(np.ravel(batches[0][key])) & set(np.ravel(batches[1][key]))
    assert list(map(len, sides)) == [4, 2]


def test_channels_are_matched_by_name(write, tmp_path):
    write("a.csv", "ch10,ch2\n1,2\n"), write("b.csv", "CH2, ch10\n3,4\n")
    assert [row["signal"].tolist() for row in lw.read_traces(tmp_path)] == [[[2, 1]], [[3, 4]]]
    write("c.csv", "ch2\n5\n")
    with pytest.raises(ValueError, match="c.csv.*channels"):
        lw.read_traces(tmp_path)
    assert [row["signal"].item() for row in lw.read_traces(tmp_path, channels=["ch2"])] == [2, 3, 5]
    assert lw.read_traces(tmp_path, on_error="skip").left_out == {"bad recordings": 1}


def test_a_signal_that_is_named_like_a_clock(write):
    dataset = lw.read_traces(write("a.csv", table("T,contact time", *EXPECTED[:, [1, 1]].T)))
    assert dataset[0]["signal"].tolist() == EXPECTED[:, [1, 1]].tolist()


def test_class_folders(write, tmp_path):
    for name in ("d/bus", "d/car", "d/train"):
        write(f"{name}/a.csv", CLEAN)
    for path in (tmp_path / "d", tmp_path / "d/*/*.csv", sorted((tmp_path / "d").iterdir())):
        dataset = lw.read_traces(path)
        assert texts(dataset, "label") == ["bus", "car", "train"] and dataset[0]["file"] == "bus/a.csv"
    assert lw.read_traces(tmp_path / "d", vocab=["train", "car", "bus"])[0]["label"] == 2
    with pytest.raises(ValueError, match="stray.csv lies beside the class folders"):
        lw.read_traces(write("d/stray.csv", CLEAN).parent)


@pytest.mark.parametrize("header", ["", ",0,1", "epoch,x,y", "frame,x,y"])
def test_counters_are_neither_clocks_nor_channels(write, header):
    dataset = lw.read_traces(write("a.csv", table(header, STEPS, *EXPECTED.T)), 50)
    assert np.array_equal(dataset[0]["signal"], EXPECTED) and sum(dataset.left_out.values()) == 1


def test_cambridge(write):
    records = [(5 * 10**12 + n * 10**7, sensor, n, sensor, -1.5) for n in range(20) for sensor in (2, 1, 3)]
    binary = b"".join(struct.pack(">qBfff", *record) for record in records)
    for path in (write("a.out", binary), write("a.dat", "".join(" ".join(map(str, r)) + " \n" for r in records))):
        signal = lw.read_traces(path, 100)[0]["signal"]
        assert np.allclose(signal, [[value for sensor in (1, 2, 3) for value in (n, sensor, -1.5)] for n in range(20)])
    with pytest.raises(ValueError, match="a.out, offset 1239: it is cut"):
        lw.read_traces(write("a.out", binary[:-1]))


def test_uea(write):
    head = "# note\n@problemName x\n@classLabel true b a c\n@data\n"
    dataset = lw.read_traces(write("a.ts", head + "1,?,3,?:4,5,6,?:b\n\n7:8e-1:a\n"))
    assert [row["signal"].tolist() for row in dataset] == [[[1, 4], [2, 5], [3, 6]], [[7, np.float32(0.8)]]]
    assert texts(dataset, "label") == ["b", "a"] and len(dataset.vocab("label")) == 3
    with pytest.raises(ValueError, match="a.ts, line 6"):
        lw.read_traces(write("a.ts", head + "1:2:a\n1,x:2,3:a\n"))


@pytest.mark.parametrize(
    ("content", "rate", "message"),
    [
        ("time,x\n", 1, "no rows"),
        ("time,x\n0,1\n\n1,oops\n2,3\n", 1, "line 4: 'oops' in column 'x'"),
        ("time,x\n0,1\n1,inf\n", 1, "line 3.*not finite"),
        ("time,x\n0,1\n,2\n", 1, "line 3: the time is missing"),
        ("x,y\n0,1\n2,\n", 1, "line 3.*no clock"),
        ("time;x\n0;1,5\n1;1.234,5\n", 1, "line 3: '1.234,5'"),
        ("time,x\n0,1\n10,2\n20,3\n", None, "time_unit"),
        ("time,x\n0,1\n1,2\n2,3\n", 100, "time_unit"),
        ("time,sensor,x\n0,acc,1\n0,gyro,9\n", 100, "'sensor' has the values 'acc', 'gyro'"),
        (table("time_s,x", [n * 7 % 10 / 100 for n in range(20)], range(20)), 100, "both ways"),
        ("0,1\n1,2\n2,3\n", None, "time=0.*time=False"),
        ("date,x\n01/02/2024 23:59:59,1\n02/02/2024 00:00:00,2\n", 1, "day or the month.*time_format"),
        ("date,x\n2024-01-01 10:00:00,1\nsoon,2\n", 1, "line 3.*'soon'"),
        (table("time,x", [n % 20 / 10 for n in range(40)], range(40)), 10, "jumps back"),
        ("time_s,x\n0,1\n1e9,2\n", 100, "over the limit"),
    ],
)
def test_bad_or_ambiguous_tables(write, content, rate, message):
    with pytest.raises(ValueError, match=message):
        lw.read_traces(write("a.csv", content), rate)


def test_real_walks(data):
    walks = lw.read_traces(data / "ubicomp13/train_data", 100)
    assert len(walks) == 25 and walks.vocab("label").tokens == tuple("123456")
    records = np.fromfile(data / "ubicomp13/train_data" / walks[0]["file"], ">i8,u1,(3,)>f4")
    gyroscope = records[records["f1"] == 2]
    grid = max(records["f0"][records["f1"] == sensor][0] for sensor in (1, 2, 3)) + 10**7 * np.arange(
        walks.lengths()[0]
    )
    assert np.allclose(walks[0]["signal"][:, 4], np.interp(grid, gyroscope["f0"], gyroscope["f2"][:, 1]), atol=1e-4)


def test_real_tables(data):
    logger = lw.read_traces(data / "sensor-logger")
    raw = np.loadtxt(data / "sensor-logger/Squats/Gyroscope.csv", delimiter=",", skiprows=1, encoding="utf-8")
    assert texts(logger, "label") == ["Squats", "Standing"] and np.allclose(logger[0]["signal"][:, 3:6], raw[:, :1:-1])
    lifts = lw.read_traces(data / "metamotion-barbell", 25, pattern="{subject}-{label}-*", on_error="skip")
    assert lifts.vocab("label").tokens == ("bench", "dead", "ohp", "rest", "row", "squat")
    assert (lifts.codes("file").max() + 1, len(lifts), len(lifts.skipped)) == (93, 99, 1)  # six have a pause


@pytest.mark.parametrize(
    ("name", "rows", "channels", "longest"),
    [("JapaneseVowels", 270, 12, 26), ("PLAID", 537, 1, 1344), ("BasicMotions", 40, 6, 100)],
)
def test_real_uea(data, name, rows, channels, longest):
    dataset = lw.read_traces(data / f"uea-ts/{name}/{name}_TRAIN.ts")
    *series, label = (data / f"uea-ts/{name}/{name}_TRAIN.ts").read_text().split()[-1].split(":")
    assert (len(dataset), len(series), dataset.lengths().max()) == (rows, channels, longest)
    assert np.array_equal(dataset[-1]["signal"].T, np.float32([each.split(",") for each in series]))
    assert texts(dataset, "label")[-1] == label


@pytest.mark.parametrize(
    ("name", "stamp"),
    [
        ("", "2020-09-13 12:00:{:05.2f}".format),
        ("", "{:.2f}".format),
        ("created_at", "2020-09-13T12:00:{:05.2f}".format),
        ("time", "0 days 00:00:{:05.2f}".format),
        ("tiempo", lambda t: f"{1.6e9 + t:.2f}"),
        ("unix", lambda t: round(1.6e12 + 1000 * t)),
    ],
)
def test_a_clock_is_known_by_its_values(write, name, stamp):
    path = write("a.csv", f"{name},x\n" + "".join(f"{stamp(at / 50)},{at / 50}\n" for at in range(101)))
    signal = lw.read_traces(path, rate=100)[0]["signal"]
    assert signal.shape == (201, 1) and np.abs(signal[:, 0] - np.arange(201) / 100).max() < 1e-4


@pytest.mark.parametrize("first", ["2024-03-14 09:00:{:02}", "walk"])
@pytest.mark.parametrize("odd", ["\u22121.5,\u22122.5", "n/a,n/a", "#DIV/0!,#DIV/0!"])
def test_an_odd_row_is_never_taken_for_the_header(write, first, odd):
    rows = [f"{first.format(at)},{odd if at == 9 else '1.5,2.5'}\n" for at in range(20)]
    path = write("a.csv", "when,x,y\n" + "".join(rows))
    if odd.startswith("#") or (odd, first) == ("n/a,n/a", "walk"):
        with pytest.raises(ValueError, match="line 11"):
            lw.read_traces(path)
    else:
        expected = np.tile([1.5, 2.5], (20, 1))
        expected[9] *= 1 if odd.startswith("n") else -1
        assert np.array_equal(lw.read_traces(path)[0]["signal"], expected)


def test_a_table_with_no_column_to_read(write):
    with pytest.raises(ValueError, match="a.csv"):
        lw.read_traces(write("a.csv", 't;\n;t;\n;""'))
