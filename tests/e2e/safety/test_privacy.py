"""A capture is its owner's, holds no secret of the command line, and says when it holds data."""

import stat

from fault_support import bare
from support import PRELOAD, wait_until

SECRET = "hunter2hunter2"
WORDS = ["--hf-token", SECRET, f"--db=postgres://me:{SECRET}@host/db", "--max-tokens", "5"]
MASKED = ["--hf-token", "***", "--db=postgres://me:***@host/db", "--max-tokens", "5"]
JOB = bare("""
    Power().mul()
    print(*sys.argv[1:], oct(os.umask(0)), flush=True)
    sys.stdin.read()
""")


def open_to_others(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o077


def test_a_run_and_its_exports_are_private_and_hold_no_secret(any_optap):
    launcher = any_optap.start([*any_optap.job(JOB), *WORDS], "--to", "et", umask=0o002)
    assert launcher.stdout.readline().split() == [*WORDS, "0o2"]
    said = any_optap("ps", "cap").stdout + any_optap("ps", "cap", "--json").stdout
    said += launcher.communicate()[1]
    said += any_optap("summary", "cap").stdout + any_optap("doctor", "--", "true", *WORDS).stdout
    assert (said.count("--max-tokens"), SECRET in said) == (4, False)
    assert any_optap.summary()["command"][2:] == MASKED
    assert SECRET.encode() not in next(any_optap.capture.glob("*/journal")).read_bytes()
    assert [open_to_others(folder) for folder in any_optap.capture.iterdir()] == [0, 0]
    assert open_to_others(any_optap.capture) == 0o075


def test_a_switch_that_records_tensor_data_is_named_with_or_without_a_launcher(any_optap):
    switch = "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_INTEGRAL_TENSOR_DATA"
    assert "tensor data" not in any_optap.run(["true"]).stderr
    any_optap.environment[switch] = "aten::embedding"
    unlaunched = ["env", f"LD_PRELOAD={PRELOAD}", "OPTAP_OUTPUT=cap", *any_optap.job(JOB), *WORDS]
    for command in (any_optap.traced(["true"]), unlaunched):
        lines = any_optap.execute(command, input="").stderr.splitlines()
        (line,) = (line for line in lines if switch in line)
        assert "will hold tensor data" in line
    wait_until(lambda: "incomplete" not in any_optap.summary()["kinds"])
    assert any_optap.summary()["command"][2:] == MASKED
    assert [open_to_others(folder) for folder in any_optap.capture.iterdir()] == [0, 0, 0]
