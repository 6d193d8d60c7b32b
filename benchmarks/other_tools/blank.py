"""Blank the values that describe this machine in the logs named on the command line, and change no other byte.

They are lm-eval's environment report and task file paths, promptfoo's base path, and Inspect's tracebacks. An .eval
file that has one is zipped again, with the same entries, order and compression method.
"""

import re
import sys
import zipfile
from pathlib import Path

LOCAL = re.compile(rb'("(?:pretty_env_info|config_source|basePath|traceback|traceback_ansi)": ?)"(?:[^"\\]|\\.)*"')

for path in map(Path, sys.argv[1:]):
    if path.suffix != ".eval":
        path.write_bytes(LOCAL.sub(rb'\1""', path.read_bytes()))
        continue
    if sys.version_info < (3, 14):
        import zipfile_zstd  # noqa: F401  (comes with Inspect)
    with zipfile.ZipFile(path) as log:
        entries = [(info, log.read(info)) for info in log.infolist()]
    if any(LOCAL.search(data) for _, data in entries):
        with zipfile.ZipFile(path, "w") as log:
            for info, data in entries:
                log.writestr(info, LOCAL.sub(rb'\1""', data))
