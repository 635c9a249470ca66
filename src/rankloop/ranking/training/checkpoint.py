"""Finished tuning trials, kept so that a broken run can go on.

The file is replaced whole. Optuna's own journal can be left locked, or half written, by Ctrl-C.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from rankloop.core.errors import InputError
from rankloop.core.files import write_text


def load_trials(path: Path, search: str) -> list[FrozenTrial]:
    return [
        create_trial(
            state=TrialState[trial["state"]],
            value=trial["value"],
            params=trial["params"],
            distributions={name: json_to_distribution(d) for name, d in trial["space"].items()},
            user_attrs=trial["attributes"],
            intermediate_values=dict(trial["steps"]),
        )
        for trial in _searches(path).get(search, ())
    ]


def save_trials(path: Path, search: str, trials: Sequence[FrozenTrial]) -> None:
    records = [
        {
            "state": trial.state.name,
            "value": trial.value,
            "params": trial.params,
            "space": {name: distribution_to_json(d) for name, d in trial.distributions.items()},
            "attributes": trial.user_attrs,
            "steps": list(trial.intermediate_values.items()),
        }
        for trial in trials
    ]
    write_text(path, json.dumps({"searches": _searches(path) | {search: records}}))


def _searches(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())["searches"]) if path.exists() else {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is where --tune keeps its trials, and holds something else. "
            "Move or delete it, or choose another --out."
        ) from error
