"""Turning the options into the reference model and its variants: a given candidate, pruning recipes, or none.

Where the command line clashes with the ini file, the command line wins.
"""

from dataclasses import replace

from pytest_nash.config.raw_options import RawOptions, flag, parse_server, parse_sparsities, parse_speedups
from pytest_nash.config.settings import Alone, Variant
from pytest_nash.core import secrets
from pytest_nash.core.errors import SettingError
from pytest_nash.core.model import PATHS, SERVER, Execution, ModelSpec
from pytest_nash.core.recipe import Goal, Recipe

# The options that say how far to prune, each with the method that it requires, or None for any method.
GOALS = {"target_speedup": "adaptive", "encoder_sparsity": "nash", "sparsity": None}
PRUNING = (*GOALS, "method", "decoder_layers", "layer_choice", "heads", "calibrate_on")  # all options about pruning
PRUNING_WITHOUT_METHOD = tuple(key for key in PRUNING if key != "method")
LAYER_CHOICES = ("uniform", "lowest", "highest")
RUNTIMES = ("transformers", "native", "ctranslate2")
PROJECTIONS = ("full", "shortlist")
DTYPES = ("auto", "float32", "bfloat16", "float16", "int8")


def resolve_models(raw: RawOptions, effort: str | None) -> tuple[ModelSpec | None, tuple[Variant, ...]]:
    """Return the model that `--nash-model` names, if any, and the variants that are gated."""
    reference_execution, candidate_execution = _executions(raw)
    reference = _model_spec(raw, "model", replace(reference_execution, projection="full"))
    candidate = _model_spec(raw, "candidate", candidate_execution)
    is_method_none = _is_method_none(raw)
    is_none_on_command_line = is_method_none and raw.on_command_line("method")
    if is_none_on_command_line and not raw.on_command_line("candidate"):
        candidate = None  # --nash-method=none overrides the ini file's candidate

    if candidate:
        refused = PRUNING_WITHOUT_METHOD if is_method_none else PRUNING
        raw.refuse(refused, "--nash-candidate prunes nothing")
        reference, candidate = _pair_models(reference, candidate)
        return reference, (candidate,)

    if is_method_none:
        raw.refuse(PRUNING_WITHOUT_METHOD, "--nash-method=none prunes nothing")
        raw.refuse(["candidate_dtype", "candidate_runtime"], "Without --nash-candidate there is no second model")
        if reference:
            reference = replace(reference, role="alone", execution=reference_execution)
        return reference, (Alone(reference_execution),)

    _check_int8(reference_execution, "--nash-")
    _check_int8(candidate_execution, "--nash-candidate-")
    return reference, _recipes(raw, candidate_execution, effort)


def resolve_judge(raw: RawOptions) -> ModelSpec | None:
    """Return the model that `--nash-judge` names, if any. The other models' dtype and runtime do not apply to it."""
    spec = _model_spec(raw, "judge", Execution())
    if spec is None:
        return None
    return replace(spec, role="judge", asked=frozenset())


def _is_method_none(raw: RawOptions) -> bool:
    """Tell whether the method is `none`. A goal on the command line overrides a `none` in the ini file."""
    if raw.text("method") != "none":
        return False
    return raw.on_command_line("method") or not any(raw.on_command_line(key) for key in GOALS)


def _pair_models(reference: ModelSpec | None, candidate: ModelSpec) -> tuple[ModelSpec | None, ModelSpec]:
    """Give both models their roles, and tell each one about the other."""
    candidate = replace(candidate, role="candidate")
    if reference is None:
        return None, candidate
    reference = replace(reference, role="reference")
    return replace(reference, other=candidate), replace(candidate, other=reference)


def _check_int8(execution: Execution, prefix: str) -> None:
    """Refuse int8 outside CTranslate2. `prefix` is `--nash-` or `--nash-candidate-`, for the message."""
    if execution.dtype == "int8" and execution.runtime != "ctranslate2":
        raise SettingError(f"{prefix}dtype=int8 needs {prefix}runtime=ctranslate2. Add that, or leave it out.")


def _model_spec(raw: RawOptions, key: str, execution: Execution) -> ModelSpec | None:
    """Return the model that the option `model`, `candidate` or `judge` names, or None if it is not set."""
    text = raw.model(key)
    if text is None:
        return None
    spec = ModelSpec.parse(text, execution)
    if spec.backend == SERVER:
        parse_server(spec.location)  # refuses a password in the URL before anything can print it
    elif spec.backend not in PATHS:
        secrets.remember_command(spec.location)
    prefix = "candidate_" if key == "candidate" else ""
    set_explicitly = frozenset(name for name in ("dtype", "runtime") if raw.text(prefix + name) not in (None, "auto"))
    key_env = raw.text("key_env" if key == "model" else f"{key}_key_env")
    return replace(spec, asked=set_explicitly, base=raw.base(key), key_env=key_env)


def _executions(raw: RawOptions) -> tuple[Execution, Execution]:
    """Return how the reference and the candidate are run. The candidate's defaults are the reference's settings."""
    reference_dtype = raw.choice("dtype", DTYPES) or "auto"
    reference_runtime = raw.choice("runtime", RUNTIMES) or "transformers"
    candidate_runtime = raw.choice("candidate_runtime", RUNTIMES) or reference_runtime
    candidate_dtype = raw.choice("candidate_dtype", DTYPES) or reference_dtype
    cuda_graphs = raw.choice("cuda_graphs", ("on", "off")) == "on"
    projection = raw.choice("projection", PROJECTIONS) or "full"
    if cuda_graphs and "native" not in (reference_runtime, candidate_runtime):
        raise SettingError("--nash-cuda-graphs=on needs --nash-runtime=native. Add that, or leave it out.")
    if projection == "shortlist" and candidate_runtime == "ctranslate2":
        raise SettingError("CTranslate2 has no --nash-projection=shortlist. Leave it out, and try --nash-dtype=int8.")
    tf32 = raw.choice("tf32", ("on", "off")) == "on"

    def execution(dtype: str, runtime: str) -> Execution:
        uses_graphs = cuda_graphs and runtime == "native"
        return Execution(dtype, runtime, uses_graphs, projection, tf32)

    return execution(reference_dtype, reference_runtime), execution(candidate_dtype, candidate_runtime)


def _recipes(raw: RawOptions, execution: Execution, effort: str | None) -> tuple[Recipe, ...]:
    """Return a pruning recipe for each goal. A sweep has several."""
    goal_key = _goal_key(raw)
    method = _method(raw, goal_key)
    calibrate_on = _calibration_suites(raw)
    even_heads = raw.choice("heads", ("any", "even")) == "even"
    recipe = Recipe(method, even_heads=even_heads, calibrate_on=calibrate_on, execution=execution)
    if method == "nash":
        layer_choice = raw.choice("layer_choice", LAYER_CHOICES)
        if layer_choice == "uniform":
            layer_choice = None  # a recipe leaves the default out
        recipe = replace(recipe, decoder_layers=raw.count("decoder_layers"), layer_choice=layer_choice)
    else:
        raw.refuse(["decoder_layers", "layer_choice"], f"The {method} method chooses the decoder's depth")

    if goal_key == "encoder_sparsity" and not recipe.decoder_layers:
        raise SettingError("--nash-encoder-sparsity says nothing of the decoder. Add --nash-decoder-layers=N.")
    if recipe.even_heads and recipe.learns_masks(effort):
        raise SettingError("Learned masks choose their own heads. Leave out --nash-heads=even; an export pads them.")
    goals = _goals(goal_key, raw.text(goal_key) or "0.6")
    return tuple(replace(recipe, goal=goal) for goal in goals)


def _goal_key(raw: RawOptions) -> str:
    """Return the key in GOALS that is set, or else "sparsity".

    Two on the command line are an error. So are two in the ini file, unless the command line sets one.
    """
    given = [key for key in GOALS if raw.text(key)]
    on_command_line = [key for key in given if raw.on_command_line(key)]
    if on_command_line:
        first, *others = on_command_line
        raw.refuse(others, f"{flag(first)} sets the sparsity")
        return first
    if len(given) > 1:
        raise SettingError(f"The ini file sets both nash_{given[1]} and nash_{given[0]}. Leave one of them out.")
    return given[0] if given else "sparsity"


def _method(raw: RawOptions, goal_key: str) -> str:
    """Return the pruning method, which must be one that takes this kind of goal."""
    required = GOALS[goal_key]  # the only method that takes this goal, or None if any does
    method = raw.text("method")
    goal_overrides_ini = raw.on_command_line(goal_key) and not raw.on_command_line("method")
    if goal_overrides_ini and (required or method == "none"):
        method = None  # drop the ini file's method, which may not take the command line's goal
    method = method or required or "nash"
    if required and method != required:
        goal_name = goal_key.replace("_", " ")
        raise SettingError(f"The {method} method takes no {goal_name}. Give --nash-method={required}, or a sparsity.")
    return method


def _calibration_suites(raw: RawOptions) -> tuple[str, ...]:
    """Return the distinct names under `--nash-calibrate-on`, in their order."""
    text = raw.text("calibrate_on") or ""
    names = [name.strip() for name in text.split(",") if name.strip()]
    return tuple(dict.fromkeys(names))


def _goals(key: str, text: str) -> list[Goal]:
    """Read the value of the goal option `key`, which is one number or a list of them."""
    if key == "target_speedup":
        return [Goal(speedup=speedup) for speedup in parse_speedups(text)]
    if key == "encoder_sparsity":
        return [Goal(encoder=sparsity) for sparsity in parse_sparsities(text, flag(key))]
    return [Goal(sparsity=sparsity) for sparsity in parse_sparsities(text)]
