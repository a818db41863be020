import os

import pytest

from actorrt.runs.logs import log_names, read_log
from actorrt.storage import log_files


def write_lines(path, numbers):
    for number in numbers:
        log_files.append(str(path), f"line {number:03} é\n".encode(), part_bytes_max=100)


def lines(numbers):
    return "".join(f"line {number:03} é\n" for number in numbers)


def as_url(folder):
    return f"local://{folder}"


@pytest.mark.parametrize("located", [str, as_url])
@pytest.mark.parametrize("bytes_max", [4, 5, 33, 1000])
def test_a_follower_gets_each_line_once_across_rotations(tmp_path, located, bytes_max):
    text, start = "", 0
    for number in range(0, 60, 5):
        write_lines(tmp_path / "rank-0.log", range(number, number + 5))
        while (part := read_log(located(tmp_path), "rank-0.log", start=start, bytes_max=bytes_max)).text:
            assert not part.skipped
            text, start = text + part.text, part.end
    assert text == lines(range(60))
    assert sorted(os.listdir(tmp_path)) == ["rank-0.log", "rank-0.log.4", "rank-0.log.5", "rank-0.log.6"]


def test_a_reader_is_told_of_what_it_missed(tmp_path):
    write_lines(tmp_path / "rank-0.log", range(60))
    assert read_log(tmp_path, "rank-0.log", start=0, bytes_max=1000)[::2] == (lines(range(27, 60)), True)
    tail = read_log(tmp_path, "rank-0.log", bytes_max=125)
    assert (tail.text, tail.skipped) == (lines(range(50, 60)), True)
    write_lines(tmp_path / "rank-0.log", [60])
    assert read_log(tmp_path, "rank-0.log", start=tail.end, bytes_max=1000).text == lines([60])
    write_lines(tmp_path / "rank-1.log", range(12))
    assert read_log(tmp_path, "rank-1.log", bytes_max=1000)[::2] == (lines(range(12)), False)


def test_only_logs_are_read(tmp_path):
    (folder := tmp_path / "trial").mkdir()
    for name in ("rank-10.log", "rank-2.log", "rank-2.log.1", "params.json", "../secret"):
        (folder / name).write_text("text\n")
    for name in ("rank-0.log", "rank-0.log.1"):
        (folder / name).symlink_to(tmp_path / "secret")
    os.mkfifo(folder / "rank-1.log")
    assert log_names(folder) == ["rank-2.log", "rank-10.log"]
    assert log_names(tmp_path / "absent") == []
    for name in ("rank-0.log", "rank-1.log", "rank-3.log"):
        assert read_log(folder, name, bytes_max=100).text == ""
    for name in ("params.json", "../secret", "rank-2.log/../../secret", "rank-2.log\n"):
        with pytest.raises(ValueError, match="not the name of a log"):
            read_log(folder, name, bytes_max=100)
