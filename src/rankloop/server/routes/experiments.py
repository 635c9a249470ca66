"""Creating, reading and moving experiments."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec import Struct, structs
from starlette.concurrency import run_in_threadpool

from rankloop.online.experiments import Experiment
from rankloop.server import messages
from rankloop.server.experiments import Experiments
from rankloop.server.routes.wire import decode, describe, name_in, read_body, reply, service_of

router = APIRouter(tags=["experiments"])


@router.post("/v1/experiments", **describe(Experiment, messages.NewExperiment, 201))
async def create_experiment(request: Request) -> Response:
    """Create an experiment. Unless it is a draft, it runs at once."""
    settings = structs.asdict(decode(await read_body(request), messages.NewExperiment))
    experiments = service_of(request).experiments
    return reply(await run_in_threadpool(experiments.create_experiment, **settings), 201)


@router.get("/v1/experiments", **describe(messages.ExperimentList))
def list_experiments(request: Request) -> Response:
    """Every experiment's settings."""
    return reply({"experiments": service_of(request).experiments.experiments()})


@router.get("/v1/experiments/{name}", **describe(messages.ExperimentResult))
def read_experiment(name: str, request: Request) -> Response:
    """The settings and the verdict, which stays valid however often it is read."""
    return reply(service_of(request).experiments.experiment(name_in(request)))


def _add_step(path: str, step: Callable[..., Any], body: type[Struct], summary: str) -> None:
    async def take(name: str, request: Request) -> Response:
        settings = structs.asdict(decode(await read_body(request), body))
        experiments = service_of(request).experiments
        return reply(await run_in_threadpool(step, experiments, name_in(request), **settings))

    router.post(
        f"/v1/experiments/{{name}}/{path}",
        name=step.__name__,
        description=summary,
        **describe(Experiment, body),
    )(take)


_add_step("start", Experiments.start, messages.Start, "Begin interleaving, from a draft.")
_add_step("traffic", Experiments.set_traffic, messages.Traffic, "Set the share of users.")
_add_step("promote", Experiments.promote, messages.Promote, "Begin the A/B test.")
_add_step("stop", Experiments.stop, messages.Stop, "End it. Everyone gets the control.")
_add_step("ship", Experiments.ship, messages.Ship, "End it. Everyone gets the winner.")
