"""The peer of the serving benchmark: FastAPI, pydantic and LightGBM, written the usual way.

It logs nothing. It runs on the same uvicorn, with the same loop and parser, and no access log.
"""

import argparse
import json
from pathlib import Path

import lightgbm
import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Item(BaseModel):
    id: str
    features: list[float]


class Request(BaseModel):
    user_id: str
    items: list[Item]
    k: int | None = None


class NamedItem(BaseModel):
    id: str
    features: dict[str, float]


class NamedRequest(Request):
    items: list[NamedItem]


class Scored(BaseModel):
    id: str
    score: float


class Answer(BaseModel):
    items: list[Scored]


def create_app(model):
    app, booster = FastAPI(), lightgbm.Booster(model_file=model / "lightgbm.txt")
    names = json.loads((model / "manifest.json").read_bytes())["features"]

    def answer(request, rows):
        scores = booster.predict(np.array(rows), num_threads=1)
        best = np.argsort(-scores)[: request.k]
        return Answer(items=[Scored(id=request.items[i].id, score=scores[i]) for i in best])

    @app.post("/v1/rank")
    async def rank(request: Request) -> Answer:
        return answer(request, [item.features for item in request.items])

    @app.post("/by-name")
    async def rank_by_name(request: NamedRequest) -> Answer:
        return answer(request, [[item.features[name] for name in names] for item in request.items])

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path)
    parser.add_argument("--port", type=int)
    given = parser.parse_args()
    uvicorn.run(create_app(given.model), port=given.port, log_level="warning")
