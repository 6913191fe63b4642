"""scripts/check-layers passes on the project, and fails on each kind of breach."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).resolve().parents[2] / "scripts" / "check-layers"


def check(*source):
    return subprocess.run([sys.executable, CHECKER, *source], capture_output=True, text=True)


def check_one_file(source, name, text):
    (source / name).parent.mkdir(parents=True)
    (source / name).write_text(f"// A file.\n{text}\n")
    return check(source)


def test_the_project_keeps_its_layers():
    run = check()
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("header", ['"meta/inode.h"', '"kv/rocksdb/store.h"', "<sys/stat.h>"])
def test_a_folder_may_include_itself_the_rows_above_and_the_system(tmp_path, header):
    run = check_one_file(tmp_path, "meta/a.cc", f"#include {header}")
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("base/a.h", '"client/client.h"'),
        ("base/a.h", "<client/client.h>"),
        ("kv/rocksdb/a.cc", '"io/clock.h"'),
        ("io/a.cc", '"base/../cli/command.h"'),
        ("io/a.cc", '"elsewhere/a.h"'),
        ("client/a.cc", '"spate/spate.h"'),
    ],
)
def test_any_other_include_is_named_with_its_line(tmp_path, name, header):
    run = check_one_file(tmp_path, name, f"#include {header}")
    assert run.returncode == 1
    assert f"{name}:2: " in run.stderr
    assert header[1:-1] in run.stderr


def test_a_folder_without_a_row_fails(tmp_path):
    run = check_one_file(tmp_path, "utilities/a.cc", "")
    assert run.returncode == 1
    assert "utilities: not a known folder" in run.stderr
