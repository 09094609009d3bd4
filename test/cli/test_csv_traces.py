"""Traces as PlotJuggler, `rostopic echo -p` and loggers export them."""

import pytest

from npm_monitor.cli.traces import read_csv_trace
from npm_monitor.errors import InputError
from npm_monitor.io.tables import blocks
from npm_monitor.stl import check, parse_formula

CLEAN = ([0, 0.1, 5], {"gap": [3.5, 0.1, 3]})
PLOTJUGGLER = """__time,/odom/twist/twist/linear/x,/gap/data
1700000000.000000,0.25,
1700000000.010000,,3.5
1700000000.050000,0.3,
1700000000.060000,,3.4
"""


@pytest.fixture(params=[64, blocks.BLOCK_BYTES])
def read_trace(tmp_path, monkeypatch, request):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)

    def read(text, *names):
        (path := tmp_path / "trace.csv").write_text(text, encoding="utf-8")
        times, signals = read_csv_trace(path, names or ["gap"])
        return times.tolist(), {name: values.tolist() for name, values in signals.items()}

    return read


def format_trace(header, times):
    rows = (f"{time},{gap}\n" for time, gap in zip(times, CLEAN[1]["gap"], strict=True))
    return f"{header}\n{''.join(rows)}"


def make_ticks(rate, start=1_700_000_000):
    return [start * rate + tenths * rate // 10 for tenths in (0, 1, 50)]


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (make_ticks(10**9), "epoch nanoseconds"),
        (make_ticks(10**6), "epoch microseconds"),
        (make_ticks(10**3), "epoch milliseconds"),
        (["1.7e18", "1.7000000001e18", "1.700000005e18"], "epoch nanoseconds"),
        (make_ticks(10**9, start=0), "nanoseconds"),
    ],
)
def test_an_ambiguous_time_unit_is_rejected(read_trace, times, unit):
    with pytest.raises(InputError, match=f"may be {unit}; rename the column .* time_ns"):
        read_trace(format_trace("time,gap", times))


@pytest.mark.parametrize("start", [0, 1_700_000_000])
@pytest.mark.parametrize(
    ("header", "rate"),
    [
        ("time_ns,gap", 10**9),
        ("time [µs],gap", 10**6),
        ("Time (ms),gap", 10**3),
        ("%time,field.gap", 10**9),
        ('"%TIME","FIELD.GAP"', 10**9),
        ("%time,field.state.gap.data", 10**9),
    ],
)
def test_a_declared_time_unit_is_converted_exactly(read_trace, header, rate, start):
    assert read_trace(format_trace(header, make_ticks(rate, start))) == CLEAN


def test_rostopic_columns_are_read_in_any_order(read_trace):
    assert read_trace("field.gap,%time\n1,0\n2,500000000\n") == ([0, 0.5], {"gap": [1, 2]})


def test_a_commented_header_over_decimals_is_in_seconds(read_trace):
    assert read_trace("%time,field\n0,1\n0.5,2\n", "field") == ([0, 0.5], {"field": [1, 2]})


def test_rostopic_with_renamed_fields_is_in_nanoseconds(read_trace):
    assert read_trace(format_trace("%time,gap", make_ticks(10**9))) == CLEAN


@pytest.mark.parametrize("header", ["time,gap", "%time,gap"])
@pytest.mark.parametrize("start", [0, 1_700_000_000])
def test_seconds_are_kept_as_written(read_trace, header, start):
    times = [start, start + 1, start + 5]
    assert read_trace(format_trace(header, times), "time") == (times, {"time": times})


@pytest.mark.parametrize(
    "times",
    [
        ["2027-01-08T10:00:00.000Z", "2027-01-08T10:00:00.100Z", "2027-01-08T10:00:05.000Z"],
        ["2027-01-08 23:59:59", "2027-01-08 23:59:59.1", "2027-01-09 00:00:04.000000000"],
        ["2027-01-08T10:00Z", "2027-01-08T11:00:00.1+01:00", "2027-01-08 05:00:05 -0500"],
        ["20270108T100000Z", '"2027-01-08T10:00:00,1+00"', "2027-01-08 10:00:05 UTC"],
    ],
)
def test_iso_times_are_read(read_trace, times):
    assert read_trace(format_trace("time,gap", times)) == CLEAN


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2027-01-08T10:00:00Z", "2027-01-08T10:00:01"),
        ("2027-01-08T10:00:00", "2027-01-08T10:00:01+01:00"),
        ("2027-01-08T10:00:00", "2027-13-08T10:00:01"),
        ("2027-01-08T10:00:00", ""),
    ],
)
def test_a_bad_iso_time_is_rejected(read_trace, first, second):
    with pytest.raises(InputError, match=r"line 3, column 'time'.* not an ISO 8601 time"):
        read_trace(f"time,gap\n{first},1\n{second},1\n")


@pytest.mark.parametrize("text", [PLOTJUGGLER, PLOTJUGGLER.upper()])
def test_plotjuggler_samples_hold_until_the_next(read_trace, text):
    times, signals = read_trace(text, "gap", "linear_x")
    assert times == [0.01, 0.05, 0.06]
    assert signals == {"gap": [3.5, 3.5, 3.4], "linear_x": [0.25, 0.3, 0.3]}
    assert not check(parse_formula("G[0,0.05] (gap > 3.45)"), times, signals).satisfied


def test_a_plotjuggler_trace_ends_at_the_last_sample_of_its_signals(read_trace):
    assert read_trace(PLOTJUGGLER, "x") == ([0, 0.01, 0.05], {"x": [0.25, 0.25, 0.3]})


def test_a_whole_field_path_takes_precedence_over_a_suffix(read_trace):
    assert read_trace("__time,/rear/gap/data,/gap/data\n0,1,2\n") == ([0], {"gap": [2]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__time,/a/gap,/b/gap\n0,1,2\n", "'gap' matches the columns /a/gap, /b/gap"),
        ("__time,/gap/data\n0,1\n1,nan\n", "line 3, column '/gap/data': 'nan' has no value"),
        ("__time,/gap/data,/x\n0,,1\n", "empty in every row"),
        ("__time,/gap/data\n1700000000000,1\n", "epoch milliseconds"),
        ("time,gap\n" + "1,1\n" * 13 + "0,1\n" * 30, "line 15, column 'time': '0' is before"),
    ],
)
def test_a_bad_export_is_rejected(read_trace, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(text)


@pytest.mark.parametrize("values", ["0 2 0 0", "0 0 2 0", "0 0 0 2"])
def test_each_exported_message_that_shares_a_time_counts(npm, tmp_path, values):
    rows = zip([0, 1, 1, 1], values.split(), strict=True)
    (path := tmp_path / "trace.csv").write_text(
        "__time,/x/data\n" + "".join(f"{t},{x}\n" for t, x in rows)
    )
    assert npm("stl", "G (x < 1)", path, "--json").json()["satisfied"] is False
