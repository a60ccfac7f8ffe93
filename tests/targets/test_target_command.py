import json

import pytest
from cpu_dumps import V8_2, X86_V3, arm_cpuinfo, x86_cpuinfo

from lanewise.targets import Target


@pytest.fixture
def graviton2(tmp_path):
    path = tmp_path / "bug report.txt"
    path.write_text(arm_cpuinfo(V8_2, 0xD0C), encoding="utf-8-sig", newline="\r\n")
    return path


def test_shows_features_and_instructions(lanewise):
    status, out, _ = lanewise("target", "graviton3")
    assert status == 0
    assert all(word in out for word in ("neoverse-v1", "i8mm", "256 bits", "sdot", "int8 x int8 -> int32"))
    assert "sdot" not in lanewise("target", "raspberry-pi-4")[1]


def test_json(lanewise, graviton2):
    assert Target(json.loads(lanewise("target", "--json")[1])["target"]) == Target.host()
    report = json.loads(lanewise("target", "--cpuinfo", graviton2, "--json")[1])
    assert report["cpu"] == "neoverse-n1"
    assert {"name": "sdot", "operands": ["int8", "int8"], "accumulator": "int32"} in report["instructions"]


def test_list(lanewise):
    listed = lanewise("target", "--list")[1].split()
    assert {"armv9.7-a", "neoverse-v2", "sme-i64", "axion", "znver5", "sm_90", "vulkan1.3"} <= set(listed)


def test_runs_on(lanewise, graviton2):
    assert lanewise("target", "graviton2", "--runs-on", graviton2)[0] == 0
    assert lanewise("target", "--cpuinfo", graviton2, "--runs-on", "graviton3")[0] == 0
    status, out, _ = lanewise("target", "armv8.2-a+sve+i8mm", "--runs-on", graviton2)
    assert (status, out) == (1, f"No: {graviton2} lacks i8mm, sve.\n")
    assert lanewise("target", "haswell", "--runs-on", "graviton2")[0] == 1
    assert lanewise("target", "graviton3", "--runs-on", "graviton4")[1].endswith(
        "only intrinsics use them: sm4.\n"
    )


def test_what_no_dump_shows_does_not_count_against_one(lanewise, tmp_path):
    (tmp_path / "cpuinfo").write_text(x86_cpuinfo(X86_V3, 198))
    status, out, _ = lanewise("target", "x86-64-v3+avxvnniint8", "--runs-on", tmp_path / "cpuinfo", "--json")
    assert (status, json.loads(out)["unknown"]) == (0, ["avxvnniint8"])
    assert lanewise("target", "x86-64-v3+avxvnniint8", "--runs-on", "haswell")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gravitron"], "Did you mean"),
        (["--cpuinfo", "no-such-file"], "no-such-file: No such file"),
        (["--cpuinfo", __file__], "no features"),
        (["haswell", "--cpuinfo", __file__], "not both"),
        (["haswell", "--runs-on", "dumps/absent.txt"], "No such file"),
        (["sm_80", "--runs-on", "cuda"], "asks no driver"),
        (["haswell", "--list"], "--list takes no"),
    ],
)
def test_bad_usage(lanewise, arguments, message):
    status, out, err = lanewise("target", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
