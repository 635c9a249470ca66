"""The peer of the serving benchmark: FastAPI, pydantic and LightGBM, written the usual way.

It logs nothing. It runs on the same uvicorn, with the same loop and parser, and no access log.
"""

import argparse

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


class Scored(BaseModel):
    id: str
    score: float


class Answer(BaseModel):
    items: list[Scored]


def create_app(model_file):
    app, booster = FastAPI(), lightgbm.Booster(model_file=model_file)

    @app.post("/v1/rank")
    async def rank(request: Request) -> Answer:
        scores = booster.predict(np.array([item.features for item in request.items]), num_threads=1)
        best = np.argsort(-scores)[: request.k]
        return Answer(items=[Scored(id=request.items[i].id, score=scores[i]) for i in best])

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model_file")
    parser.add_argument("--port", type=int)
    given = parser.parse_args()
    uvicorn.run(create_app(given.model_file), port=given.port, log_level="warning")
