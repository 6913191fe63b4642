"""What testing a build with sanitizers takes."""

import functools
import re
import subprocess

from cluster import ROOT, SPATE


@functools.cache
def runtime():
    """The library that must be loaded before any sanitized code; None for an ordinary build."""
    found = re.search(r"/\S+/lib[at]san\.so\S*", subprocess.check_output(["ldd", SPATE], text=True))
    return found and found[0]


def options(folder):
    """The environment under which every process writes its reports into the folder."""
    log = f"log_path='{folder}/report'"
    return {
        # Beside ASan, GCC's UBSan writes only to standard error. So it aborts, and ASan logs that.
        "ASAN_OPTIONS": f"{log}:handle_abort=1",
        "UBSAN_OPTIONS": f"{log}:abort_on_error=1",
        "TSAN_OPTIONS": f"{log}:suppressions='{ROOT}/tests/tsan.supp'",
    }
