"""Python commands in new processes that need not import torch.

Each is forked from a server that has imported only third-party libraries, so it starts with nothing of this package
and none of a test's patches. A variable that one of those libraries reads on import, such as HF_HOME, has no effect:
use `subprocess` for that.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

LIBRARIES = [
    "matplotlib.figure",
    "nltk",
    "pytest",
    "scipy.stats",
    "torch._dynamo",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.t5.modeling_t5",
]


class Python:
    """A running `python ARGS`, where the arguments start with a script, `-m MODULE` or `-c CODE`."""

    def __init__(self, *args, cwd=None, env=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(LIBRARIES)
        self._folder = tempfile.TemporaryDirectory()
        self._output = Path(self._folder.name, "output")
        self._output.touch()
        command = [str(word) for word in args]
        self.process = context.Process(target=_run, args=(command, cwd, dict(env or os.environ), self._output))
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.join()
        self._folder.cleanup()

    @property
    def output(self):
        """Its standard output and error so far."""
        return self._output.read_text()

    def finish(self):
        """Wait for it to succeed, and return its output."""
        self.process.join(240)
        assert self.process.exitcode == 0, self.output
        return self.output


def python(*args, **options):
    """Run `python ARGS`, which must succeed, and return its output."""
    with Python(*args, **options) as running:
        return running.finish()


def _run(args, cwd, environment, output):
    gc.freeze()
    gc.set_threshold(50_000)
    multiprocessing.set_start_method(None, force=True)  # as in any new process
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if args[0] == "-c":
        sys.argv = ["-c", *args[2:]]
        exec(args[1], {"__name__": "__main__"})
    elif args[0] == "-m":
        sys.argv = args[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = args
        runpy.run_path(args[0], run_name="__main__")
