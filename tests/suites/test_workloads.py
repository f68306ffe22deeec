import subprocess

from suites.benchmarks.program import IMPORTS, program
from suites.workloads import workloads


def test_every_workload_runs_on_the_newest_release(new_python):
    assert len({case.op for case in workloads()}) >= 40
    stages = [stage for case in workloads() for stage in program(case, "cpu")]
    subprocess.run([new_python, "-"], input="\n".join([IMPORTS, *stages]), text=True, check=True)
