"""The routes for programs. Their docstrings and models are the OpenAPI documentation."""

import threading
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Path, Query, Request, Response, UploadFile
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, FiniteFloat, StrictFloat, StrictInt

from histocl.base.errors import HistoclError
from histocl.cases.log import History
from histocl.cases.records import LoggedAnswer
from histocl.ops.info import info
from histocl.serve.options import MOST_LETTERS
from histocl.serve.service import Service

Name = Annotated[str, Field(max_length=MOST_LETTERS)]
CaseNumber = Annotated[int, Path(alias="id", ge=0, lt=2**63)]
State = Literal["queued", "answered", "failed"]


class Upload(BaseModel, extra="forbid"):
    """A slide or its features, and what is known of it."""

    file: UploadFile = Field(description="Its name, less the extension, is the slide's id.")
    task: Name = Field("", description="The task to answer. Without one, the model finds it.")
    case_id: Name = Field("", description="The patient.")
    site: Name = Field("", description="The hospital or scanner.")


class NewReview(BaseModel, extra="forbid"):
    """What a pathologist says of a case."""

    task: Name
    label: Name | StrictInt | Annotated[StrictFloat, FiniteFloat] | None = Field(
        description="One of the task's classes, or a number. Null: the case cannot be judged."
    )
    reviewer: Name


class Answer(BaseModel):
    """The fields of `histocl predict`, with the time and the hash of the model."""

    slide_id: str
    task: str
    label: str | None
    probability: float | None
    status: Literal["ok", "unfamiliar", "error"]
    decision: Literal["accept", "review"]
    value: float | None
    low: float | None
    high: float | None
    strangeness: float | None
    finding_share: float | None
    unread_tiles: int = 0
    probabilities: dict[str, float] = Field(description="By task/label.")
    error: str | None
    version: int
    model_hash: str
    created: str


class Review(BaseModel):
    """It stands until a later one replaces it."""

    task: str
    label: str | None
    reviewer: str
    created: str
    stands: bool


class Case(BaseModel):
    """One input, however often it was sent."""

    id: int
    slide_id: str
    case_id: str | None
    site: str | None
    state: State
    created: str
    input_hash: str = Field(description="The SHA-256 of the file that was first sent.")
    error: str | None
    notes: str | None = Field(description="What may be wrong with the scan.")
    version: int | None = Field(description="The version that answered last.")
    model_hash: str | None
    answers: list[Answer]
    earlier_answers: list[Answer]
    reviews: list[Review]


class Cases(BaseModel):
    """A page of cases, the newest first."""

    cases: list[Case]
    total: int
    next: str | None = Field(description="The address of the next page.")


class Refusal(BaseModel):
    """What was wrong, and the remedy."""

    detail: str


class Paging(BaseModel, extra="forbid"):
    """Which cases to list."""

    state: State | None = None
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(100, ge=1, le=1000)


def api_routes(service: Service) -> APIRouter:
    """All under /api."""
    # The guard has checked the token. This only shows it in the documentation.
    routes = APIRouter(
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={"4XX": {"model": Refusal, "description": "Refused, and nothing was changed."}},
    )
    folder, reading = service.open_model().folder, threading.Lock()

    @routes.get("/model")
    def model() -> dict[str, Any]:
        """What `histocl info --json` prints, without the ids of slides and patients."""
        with reading:
            return _without_ids(info(folder, service.current().version))

    @routes.post(
        "/cases",
        dependencies=[Depends(_each_field_once)],
        responses={202: {"model": Case, "description": "A raw slide was queued."}},
    )
    def submit(
        upload: Annotated[Upload, Form(media_type="multipart/form-data")], response: Response
    ) -> Case:
        """Answer a feature file at once, or queue a raw slide. The same input is one case."""
        file, about = upload.file, (upload.task, upload.case_id, upload.site)
        if len(file.filename or "") > 4096:
            raise HistoclError("The file's name is too long.")
        found = service.submit(file.file, file.filename or "", *about)
        response.status_code = 202 if found.case.state == "queued" else 200
        return _described(found)

    @routes.get("/cases")
    def cases(paging: Annotated[Paging, Query()]) -> Cases:
        """The cases, in pages."""
        total, found = service.log.page(paging.state, paging.offset, paging.limit)
        end, state = paging.offset + len(found), f"&state={paging.state}" if paging.state else ""
        more = f"/api/cases?offset={end}&limit={paging.limit}{state}" if end < total else None
        return Cases(cases=list(map(_described, found)), total=total, next=more)

    @routes.get("/cases/{id}")
    def case(number: CaseNumber) -> Case:
        """One case, with its state, answers and reviews."""
        return _described(service.log.history(number))

    @routes.put("/cases/{id}/review")
    def review(number: CaseNumber, said: NewReview) -> Case:
        """Confirm or correct a case. Earlier reviews are kept."""
        label = said.label if said.label is None else str(said.label)
        return _described(service.review(number, said.task, label, said.reviewer))

    return routes


async def _each_field_once(request: Request) -> None:
    form = await request.form()
    if twice := [name for name in form if form.getlist(name)[1:]]:
        raise HistoclError(f"The request has '{twice[0]}' twice. Send one case at a time.")


def _described(found: History) -> Case:
    case, last = found.case, found.answers[-1] if found.answers else None
    return Case(
        id=case.id,
        slide_id=case.slide_id,
        case_id=case.patient or None,
        site=case.site or None,
        state=case.state,
        created=case.created,
        input_hash=case.input_hash,
        error=case.error or None,
        notes=case.notes or None,
        version=last.version if last else None,
        model_hash=last.model_hash if last else None,
        answers=[_answer(each) for each in found.latest],
        earlier_answers=[_answer(each) for each in found.answers if not each.latest],
        reviews=[Review.model_validate(vars(each)) for each in found.reviews],
    )


def _answer(answer: LoggedAnswer) -> Answer:
    return Answer(**answer.fields, model_hash=answer.model_hash, created=answer.created)


def _without_ids(facts: dict[str, Any]) -> dict[str, Any]:
    data, report = facts["patient_data"], facts["report"]
    counts = {name: len(data[name]) for name in ("examples", "forgotten")}
    naming = ("changed", "disagreeing", "notes")
    report = report and {key: value for key, value in report.items() if key not in naming}
    return facts | {"patient_data": data | counts, "report": report}
