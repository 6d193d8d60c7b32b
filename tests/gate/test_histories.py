"""Random months of a team's work: edits of the data, changes of the model, merges and accepts."""

import copy
import random

import pytest

from tests.team import Team, model, row, toy

STEPS = 7


def edit_data(team, rng):
    rows = team.rows
    match rng.choice(["add", "remove", "correct", "column", "shuffle", "replace"]):
        case "add":
            rows += [row(rng.randrange(1000, 10**6)) for _ in range(rng.randint(1, 20))]
        case "remove":
            del rows[: rng.randint(1, 5)]
        case "correct":
            for each in rng.sample(rows, 3):
                each["target"] += " kilo"
        case "column":
            name = f"column{rng.randrange(100)}"
            team.rows = [each | {name: "x"} for each in rows]
        case "shuffle":
            rng.shuffle(rows)
        case "replace":
            rows[10:] = [row(rng.randrange(1000, 10**6)) for _ in rows[10:]]
    team.save()


@pytest.mark.parametrize("seed", range(8))
def test_no_regression_is_green_until_accepted_and_every_red_has_a_way_out(scripted, seed):
    rng = random.Random(seed)
    team = Team(scripted, 60)
    team.add_other_suite()
    team.store()
    words = accepted = 4  # right words in each output: the model's, and those of the model that was last stored
    earlier_data = [copy.deepcopy(team.rows)]
    for _ in range(STEPS):
        for change in rng.sample(["data", "model", "merge", "prompt"], rng.randint(1, 2)):
            if change == "data":
                earlier_data.append(copy.deepcopy(team.rows))
                edit_data(team, rng)
            elif change == "model":
                words = rng.randint(2, 6)
                team.use(model(words))
            elif change == "merge":  # of a branch that has an earlier data file
                team.rows = copy.deepcopy(rng.choice(earlier_data))
                team.save()
            else:
                scripted.suite(prompt=f'"{rng.choice(["Say", "Tell", "Answer"])} {{text}}"')

        beside = team.gate(folder="beside")
        run = team.gate(suites=["suites/toy.yaml"])
        assert (toy(beside)["verdict"], beside.code) == (toy(run)["verdict"], run.code)
        if words < accepted:
            assert run.code == 1
        if rng.random() < 0.3:
            continue  # nobody acts on it
        if run.code:
            assert team.follow(run).exit_code == 0
            assert team.gate().verdicts == ["pass", "pass"]
            accepted = words
        elif "stored   " in scripted.nash("accept", "report").output:
            accepted = words
