"""The routes for a browser: the worklist, a case's viewer, and the trend."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from PIL import Image

from histocl.cases.records import Said, safe_name
from histocl.cases.trend import trend
from histocl.cases.worklist import Choices, answers_given, cases_in, listed
from histocl.ops.heatmaps import review_choices, verdicts_of
from histocl.report import heatmap
from histocl.report.pages import render
from histocl.report.slides_page import (
    GROUND,
    LIBRARY,
    ListRow,
    Run,
    served_worklist,
    viewer_library,
    viewer_page,
)
from histocl.report.tile_maps import TileMap, geojson_pieces
from histocl.serve.api import CaseNumber
from histocl.serve.service import Service
from histocl.serve.views import Shown, Views
from histocl.store.manifest import now
from histocl.store.task import Tasks

_NO_ANSWER = dict.fromkeys(("task", "label", "value", "probability", "decision"))


def page_routes(service: Service) -> APIRouter:
    """The ground, the zoom and the library are named as in a folder of heatmaps."""
    routes = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
    views, log = Views(service), service.log

    def run(request: Request) -> Run:
        manifest = service.current()
        return Run(
            manifest.version,
            "",
            dict(manifest.classes.targets),
            model=service.options.model.resolve().name,
            model_hash=manifest.hash,
            created=now(),
            choices=review_choices(manifest),
            nonce=request.state.nonce,
            verdicts=verdicts_of(manifest),
        )

    @routes.get("/")
    def worklist(request: Request) -> str:
        waiting = {state: cases_in(log, state) for state in ("answered", "queued", "failed")}
        return served_worklist(answers_given(log), waiting, run(request))

    @routes.get("/index.html")
    def back_to_worklist() -> Response:
        return RedirectResponse("/")

    @routes.get("/rows")
    def rows(request: Request, choices: Annotated[Choices, Query()]) -> Response:
        found, tasks = listed(log, choices), service.current().tasks
        page = render("rows.html", rows=[_row(r, tasks) for r in found.rows], run=run(request))
        return HTMLResponse(page, headers={"Found": str(found.found), "Total": str(found.total)})

    @routes.get("/trend")
    def trend_page(request: Request, task: str = "") -> str:
        tasks = service.current().tasks
        if task and task not in tasks:
            raise HTTPException(404, "The model has no such task.")
        ids = [tasks[task].id, *tasks[task].ancestors] if task else []
        facts = {"periods": trend(log, ids), "tasks": list(tasks)}
        return render("trend.html", **facts, task=task, run=run(request))

    @routes.get(f"/{LIBRARY}")
    def library() -> Response:
        return Response(viewer_library(), media_type="text/javascript")

    @routes.get("/cases/{id}/")
    def viewer(request: Request, number: CaseNumber) -> str:
        shown = views.of(number)
        return viewer_page(shown.card, shown.view, replace(shown.run, nonce=request.state.nonce))

    @routes.get("/cases/{id}/" + GROUND)
    def ground(number: CaseNumber) -> Response:
        return _jpeg(views.of(number).ground)

    @routes.get("/cases/{id}/zoom/{level:int}/{column:int}_{row:int}.jpg")
    def piece(number: CaseNumber, level: int, column: int, row: int) -> Response:
        return _jpeg(views.piece(views.of(number), level, column, row))

    @routes.get("/cases/{id}/top-tiles/{place:int}.jpg")
    def top_tiles(number: CaseNumber, place: int) -> Response:
        shown = views.of(number)
        return _jpeg(views.top_tiles(shown, _map(shown, place).top))

    @routes.get("/cases/{id}/maps/{place:int}.jpg")
    def picture(number: CaseNumber, place: int) -> Response:
        own = _map(shown := views.of(number), place)
        assert shown.view and shown.ground
        titled = heatmap.with_title(
            heatmap.draw(shown.view.coords, own, shown.ground), own, len(shown.view.coords.unread)
        )
        return _jpeg(heatmap.with_legend(titled, own))

    @routes.get("/cases/{id}/overlay.geojson")
    def overlay(number: CaseNumber) -> Response:
        shown = views.of(number)
        if not (shown.view and shown.card.overlay and shown.scores is not None):
            raise HTTPException(404, "This case has no overlay.")
        named = {each.measurement: each.scores for each in shown.view.maps}
        name = safe_name(shown.card.name).encode("ascii", "replace").decode().replace("?", "_")
        return StreamingResponse(
            geojson_pieces(shown.view.coords, shown.scores, named),
            headers={"Content-Disposition": f'attachment; filename="{name}.geojson"'},
            media_type="application/geo+json",
        )

    return routes


def _row(row: Mapping[str, Any], tasks: Tasks) -> ListRow:
    status = "error" if row["state"] == "failed" else row["state"]
    answer = row["fields"] or _NO_ANSWER | {"status": status, "error": row["error"]}
    said = Said(**{name: row[name] for name in ("task_id", "task", "task_group")}, label=None)
    task = said.task_among(tasks)
    review = {"task": row["review_task"], "label": row["review_label"], "by": row["reviewer"]}
    return ListRow(
        name=row["slide_id"],
        answer=answer,
        notes=[row["notes"]] if row["notes"] else [],
        viewer=f"cases/{row['id']}/" if row["fields"] else None,
        keys={
            "id": row["id"],
            "patient": row["patient"],
            "site": row["site"],
            "received": row["created"],
            "taskNow": task and task.name,
            "review": review if row["reviewer"] else None,
        },
    )


def _map(shown: Shown, place: int) -> TileMap:
    maps: Sequence[TileMap] = shown.view.maps if shown.view else []
    if place >= len(maps):
        raise HTTPException(404, "This case has no such map.")
    return maps[place]


def _jpeg(image: Image.Image | None) -> Response:
    if image is None:
        raise HTTPException(404, "This case has no such picture.")
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return Response(encoded.getvalue(), media_type="image/jpeg")
