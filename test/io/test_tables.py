"""CSV files that span several blocks, and the memory that reading them takes."""

import subprocess
import sys

import pytest

from npm_monitor.cli.main import main
from npm_monitor.errors import InputError
from npm_monitor.io.files import read_text
from npm_monitor.io.tables import blocks, read_chunks, read_table, writing

STATES = "x1,x2,x3\n" + "5.01,4.99,5.02\n4.2,5,5\n" * 100
# A child inherits its parent's ru_maxrss, but not its VmHWM.
LIMITED_COMMAND = """
import re, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2_560_000_000, 2_560_000_000))
from npm_monitor.cli.main import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
sys.exit(code)
"""


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(writing, "_MAX_BUFFER_BYTES", 256)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def read_in_chunks(path):
    return [
        value for chunk in read_chunks(path, ["x"]) for value in chunk.parse_numbers(["x"])[:, 0]
    ]


def measure_peak_megabytes(*arguments):
    command = [sys.executable, "-c", LIMITED_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stderr
    return int(result.stderr.split()[-1]) / 1000


def test_read_text_does_not_allocate_its_limit(path):
    path.write_text("x\n")
    assert read_text(path, 10**15) == "x\n"
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(path, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "water_tank"),
        ("label", "water_tank"),
        ("evaluate", "water_tank", "--data"),
        ("stl", "G x1 > 0"),
    ],
)
def test_a_csv_file_is_read_under_an_address_space_limit(path, arguments):
    path.write_text("time,x1,x2,x3,unsafe\n0,5,5,5,0\n1,5,5,5,0\n")
    assert measure_peak_megabytes(*arguments, path) < 1000


def test_memory_of_check_does_not_grow_with_the_row_count(path):
    peaks = []
    for row_count in (700_000, 2_100_000):
        path.write_text("x1,x2,x3\n" + "5.012345,4.991234,5.023456\n" * row_count)
        peaks.append(measure_peak_megabytes("check", "water_tank", path))
    path.unlink()
    assert peaks[1] < min(peaks[0] + 100, 500)


def test_check_gives_the_same_output_for_any_block_size(path, tmp_path, capsys, request):
    path.write_text(STATES)
    assert main(["check", "water_tank", str(path)]) == 0
    expected = capsys.readouterr().out
    request.getfixturevalue("small_blocks")
    assert main(["check", "water_tank", str(path)]) == 0
    assert main(["check", "water_tank", str(path), "-o", str(tmp_path / "out.csv")]) == 0
    assert capsys.readouterr().out == (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize("to_file", [False, True])
def test_a_late_bad_row_leaves_no_partial_output(path, tmp_path, capsys, small_blocks, to_file):
    path.write_text(STATES + "5,oops,5\n")
    (output := tmp_path / "out.csv").write_text("previous")
    assert main(["check", "water_tank", str(path), *["-o", str(output)] * to_file]) == 2
    out, err = capsys.readouterr()
    assert not out and "line 202, column 'x2': 'oops' is not a number" in err
    assert output.read_text() == "previous" and {*tmp_path.iterdir()} == {path, output}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_block_boundary_splits_no_character_or_record(path, small_blocks, encoding, newline):
    rows = "".join(f'{index},"größer,\n""äöü"""\n' for index in range(80))
    path.write_bytes(f"x,note\n{rows}".replace("\n", newline).encode(encoding))
    assert read_in_chunks(path) == list(range(80))
    assert set(read_table(path, ["x"]).get_text("note")) == {'größer,\n"äöü"'}


@pytest.mark.parametrize(
    ("header", "first", "last", "message"),
    [
        ("x;y", "0,5;1", "0.5;1", "line 2, column 'x': '0,5' may have a decimal comma"),
        ("x;y", "1.200;1", "1;0,5", "line 2, column 'x': '1.200' may have a decimal point"),
        ("x;y", "1;0,5", "1.200;1", "line 103, column 'x': '1.200' may have a decimal point"),
        ("x|y", "1,200|1", "1|1", "line 2, column 'x': '1,200' may have a decimal comma"),
        ("x;y", "1;1", "Total;1" + "\n" * 200, "line 103 sums up"),
        ("x;y", "1;1", "1;1;1", "line 103 has more cells"),
    ],
)
def test_validation_covers_the_whole_file(path, small_blocks, header, first, last, message):
    path.write_text("\n".join([header, first, *[f"1{header[1]}1"] * 100, last]))
    with pytest.raises(InputError, match=message):
        read_in_chunks(path)


def test_a_later_chunk_resolves_an_ambiguous_comma(path, small_blocks):
    path.write_text("x|y\n1,200|1\n" + "1|1\n" * 100 + "0,5|1\n")
    assert read_in_chunks(path) == [1.2, *[1] * 100, 0.5]


def test_a_line_without_an_end_is_rejected(path, small_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_RECORD_LENGTH", 200)
    path.write_text("x\n" + "1" * 1000)
    with pytest.raises(InputError, match="a line has over 200 characters"):
        read_in_chunks(path)


def test_text_that_starts_like_a_formula_is_escaped():
    assert writing.format_csv({"note": ["=1", "a"], "x": [-1, 2]}) == "note,x\n'=1,-1\na,2\n"
