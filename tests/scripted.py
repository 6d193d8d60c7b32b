"""A backend whose models are a test's own functions from an input to an output: `script:NAME`."""

from pytest_nash import Model

SCRIPTS = {}


class Scripted(Model):
    def __init__(self, script):
        self._script = script

    def generate(self, inputs, decoding):
        return [self._script(entry.text) for entry in inputs]


def load(spec, environment):
    script = SCRIPTS[spec.location]
    return script if isinstance(script, Model) else Scripted(script)


def pytest_nash_backends():
    return {"script": load}
