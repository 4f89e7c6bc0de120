"""A prediction service to copy: python examples/serve.py RUN/model. It needs fastapi and uvicorn.

curl localhost:8000/predict --json '{"texts": ["My card is late"], "top_k": 2}'
"""

import argparse
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, ValidationError

import textprep as tp

MAX_BYTES, MAX_TEXTS, MAX_CHARACTERS = 1_000_000, 64, 10_000
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class Query(BaseModel, extra="forbid", strict=True):
    texts: list[Text | tuple[Text, Text]] = Field(min_length=1, max_length=MAX_TEXTS)
    top_k: int | None = Field(None, ge=1)


async def read_query(request: Request) -> Query:
    body = bytearray()
    async for chunk in request.stream():  # Counted as it comes, since Content-Length may be absent.
        body += chunk
        if len(body) > MAX_BYTES:
            raise HTTPException(413, f"A request may hold {MAX_BYTES:,} bytes.")
    try:
        return Query.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, error.errors(include_input=False, include_url=False)[:5]) from None


def create_app(model_name: str) -> FastAPI:
    app, model = FastAPI(openapi_url=None), tp.load_model(model_name)

    @app.post("/predict")
    async def predict(request: Request) -> list[dict[str, Any]]:
        query = await read_query(request)
        try:
            answers = await run_in_threadpool(model.predict, query.texts, top_k=query.top_k)
        except tp.TextprepError as error:
            raise HTTPException(422, str(error)) from None
        return answers.to_pylist()

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run, a model folder, an export or a hub name")
    parser.add_argument(
        "--host", default="127.0.0.1", help="there is no authentication: mind who can connect"
    )
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    uvicorn.run(create_app(args.model), host=args.host, port=args.port, limit_concurrency=256)
