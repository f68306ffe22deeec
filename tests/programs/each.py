"""Run the programs that are named, each in a fork of its own, so that torch is imported once.

With --anomaly first, they run under detect_anomaly. A line of JSON says how each of them ended.
"""

import atexit
import json
import os
import re
import runpy
import sys
import warnings

import torch
import torch._dynamo  # which every optimizer imports


def run(program, detects):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.autograd.set_detect_anomaly(detects)
        error = None
        try:
            runpy.run_path(program, run_name="__main__")
        except (Exception, SystemExit) as ending:
            sys.last_value, error = ending, repr(ending)[:300]
    # Anomaly mode warns with the traceback of the forward call.
    traces = [str(each.message) for each in caught if "Traceback of forward" in str(each.message)]
    lines = re.findall(rf'{re.escape(program)}", line (\d+)', "".join(traces[:1]))
    named = int(lines[-1]) if lines else None
    print(json.dumps({"program": program, "error": error, "named": named}), flush=True)
    atexit._run_exitfuncs()


torch.set_num_threads(1)
for program in (each for each in sys.argv[1:] if each != "--anomaly"):
    if os.fork() == 0:
        run(program, "--anomaly" in sys.argv)
        os._exit(0)
    if status := os.wait()[1]:
        print(json.dumps({"program": program, "error": f"status {status}", "named": None}))
        sys.stdout.flush()
