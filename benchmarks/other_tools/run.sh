#!/usr/bin/env bash
# Write the logs under tests/logs/fixtures again: run.sh OUT [lm-eval] [inspect] [promptfoo]
# Needs python3, curl, lm_eval (lm_eval[api]), inspect (inspect-ai and openai) and promptfoo on PATH.
# The logs stay as the tools wrote them, but for gzip and the values that blank.py blanks.
set -euo pipefail
mkdir -p "$1"
out=$(realpath "$1")
shift
work=$(mktemp -d) # outside any git repository, as the tools record the commit and the remote
cp -r "$(dirname "$0")"/. "$work"
cd "$work"
python3 questions.py
port=${PORT:-18632}
python3 mock.py "$port" &
mock=$!
trap 'kill $mock; rm -rf "$work"' EXIT
sleep 1

url=http://127.0.0.1:$port/v1
export HOME=$work/home OPENAI_API_KEY=none OPENAI_BASE_URL=$url MOCK_API_KEY=none MOCK_BASE_URL=$url
# promptfoo posts one "telemetry disabled" event whatever its settings. As the proxy, the mock refuses it.
export https_proxy=${url%/v1} HTTPS_PROXY=${url%/v1} no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
export HF_HOME=$work/hf HF_HUB_OFFLINE=1 HF_DATASETS_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1
export PROMPTFOO_DISABLE_TELEMETRY=1 PROMPTFOO_DISABLE_UPDATE=1 PROMPTFOO_DISABLE_SHARING=1
export PROMPTFOO_DISABLE_REMOTE_GENERATION=1 PROMPTFOO_FAILED_TEST_EXIT_CODE=0

python_of() { # PROGRAM ARGUMENT...: the Python of the program's virtual environment
    "$(dirname "$(realpath "$(command -v "$1")")")/python" "${@:2}"
}

# lm_eval has no option for the size of its bootstrap, and the default of 100,000 takes minutes for f1 and mcc.
quick_lm_eval='import functools, lm_eval, lm_eval.__main__ as cli
lm_eval.simple_evaluate = functools.partial(lm_eval.simple_evaluate, bootstrap_iters=100)
cli.cli_evaluate()'

run_lm-eval() {
    for model in old new; do
        DISABLE_MULTIPROC=1 python_of lm_eval -c "$quick_lm_eval" run --model local-completions \
            --include_path lm_tasks --log_samples --output_path logs/lm-eval/$model \
            --model_args "model=$model,base_url=$url/completions,tokenizer_backend=remote,tokenized_requests=False" \
            --tasks sums,products_choice,copying,sums_likelihood,products_binary
    done
    python3 blank.py logs/lm-eval/*/*/results_*.json
    gzip -9n logs/lm-eval/*/*/samples_*.jsonl
}

ask_inspect() { # TASK MODEL FOLDER [OPTION...]
    curl -fsS "$url/reset" >/dev/null
    inspect eval "inspect_tasks.py$1" --model "openai-api/mock/$2" --log-dir "logs/inspect/$3" \
        --max-connections 1 --max-samples 1 --display plain "${@:4}"
}

run_inspect() {
    for model in old new; do
        ask_inspect "" $model $model
        ask_inspect @products $model $model/json --log-format json
    done
    ask_inspect @sums flaky failed --epochs 1 || true
    ask_inspect @sums flaky failed --epochs 1 --no-fail-on-error --limit 20
    python_of inspect blank.py logs/inspect/failed/*.eval
    gzip -9n logs/inspect/*/json/*.json
}

ask_promptfoo() { # MODEL OPTION...
    curl -fsS "$url/reset" >/dev/null
    sed "s/MODEL/$1/" promptfooconfig.yaml >config.yaml
    promptfoo eval -c config.yaml --no-cache --no-share --no-table --no-progress-bar -j 1 "${@:2}"
}

run_promptfoo() {
    mkdir -p logs/promptfoo/{old,new,failed}
    ask_promptfoo old --repeat 2 -o logs/promptfoo/old/results.json
    ask_promptfoo new --repeat 2 -o logs/promptfoo/new/results.json logs/promptfoo/new/results.jsonl
    ask_promptfoo flaky -o logs/promptfoo/failed/results.json
    python3 blank.py logs/promptfoo/*/results.json
    gzip -9n logs/promptfoo/*/results.json*
}

for tool in ${*:-lm-eval inspect promptfoo}; do
    "run_$tool"
done
cp -r logs/. "$out"
