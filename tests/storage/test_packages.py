import os
import subprocess

import pytest

from actorrt.storage import packages


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def listed(root, never="/nowhere"):
    return packages.list_files(str(root), str(never))


def test_the_same_files_are_shipped_as_git_would_track(tmp_path):
    names = [
        "a.py",
        "a.log",
        "keep.log",
        "data/x",
        "top",
        "sub/top",
        "sub/b.log",
        "sub/c.tmp",
        "c.tmp",
        "é ü.py",
    ]
    names += ["deep/er/cache/y", "out", "sub/out/z", "#hash", "sub/keep.log"]
    ignores = {
        ".gitignore": "*.log\n",
        "project/.gitignore": "\ufeff# comment\r\n!keep.log\r\ndata/\r\n!data/x\r\n"
        "/top\r\n**/cache\r\nout/\r\n\\#hash\r\n!\r\n",
        "project/sub/.gitignore": "*.tmp\n!b.log\n",
    }
    project = make(tmp_path, {**{f"project/{name}": "" for name in names}, **ignores}) / "project"
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    git = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    tracked = subprocess.check_output(git, cwd=project, text=True).split("\0")[:-1]
    assert sorted(listed(project)) == sorted([*tracked, "deep/er/"])
    assert {"keep.log", "sub/b.log", "sub/top", "out"} < set(tracked)


def test_environments_caches_the_home_folder_and_link_loops_are_left_out(tmp_path):
    make(
        tmp_path,
        dict.fromkeys(["a.py", "env/pyvenv.cfg", "__pycache__/a.pyc", ".git/HEAD", "home/token"], ""),
    )
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "broken").symlink_to("absent")
    (tmp_path / "linked.py").symlink_to("a.py")
    os.mkfifo(tmp_path / "pipe")
    assert listed(tmp_path, never=tmp_path / "home") == ["a.py", "linked.py"]


def test_the_hash_follows_content_and_unpacking_restores_it(tmp_path):
    def packed(root):
        return packages.pack_files(str(root), listed(root))

    first, second = (make(tmp_path / name, {"pkg/a.py": "1", "run.sh": "2"}) for name in "ab")
    for root in (first, second):
        (root / "empty").mkdir()
    os.utime(second / "run.sh", (1e9, 1e9))
    assert packed(first) == packed(second)
    (second / "run.sh").chmod(0o755)
    assert packed(first) != packed(second)
    for _ in range(2):
        packages.unpack_files(packed(second), str(tmp_path / "copy"))
    assert packed(tmp_path / "copy") == packed(second)
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "copy"]


def test_past_the_limit_the_largest_files_are_named(tmp_path):
    os.truncate(make(tmp_path, {"a.py": "", "data/huge.bin": ""}) / "data/huge.bin", 101 << 20)
    with pytest.raises(ValueError, match=r"100 MiB.*data/huge.bin \(101.0 MiB\).*\.gitignore"):
        listed(tmp_path)
