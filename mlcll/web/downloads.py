"""The files that the page hands out: pictures, the model, its predictions and the labelled table."""

import io
import tempfile
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mlcll.asking.session import Session
from mlcll.core.files import spreadsheet_id, write_csv
from mlcll.features.pictures import open_picture

_THUMBNAIL_SIDE = 160
_JPEG_QUALITY = 92


def picture(session: Session, request: Request) -> Response:
    """Send a row's picture. It is re-encoded as JPEG, so that browsers can show it and no other file is ever sent."""
    path = session.rows.picture(request.path_params["row"], request.query_params.get("column", ""))
    if path is None:
        raise HTTPException(404)
    try:
        opened = open_picture(path)
    except OSError:  # it has gone since the table was read
        raise HTTPException(404) from None
    if "small" in request.query_params:
        opened.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    opened.save(content, "JPEG", quality=_JPEG_QUALITY)
    return Response(content.getvalue(), media_type="image/jpeg")


def _attachment(content: bytes, name: str) -> Response:
    media_type = "text/csv" if name.endswith(".csv") else "application/octet-stream"
    return Response(content, headers={"content-disposition": f'attachment; filename="{name}"'}, media_type=media_type)


def model(session: Session, request: Request) -> Response:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tagger.mlcll")
        session.tagger().save(path)
        return _attachment(path.read_bytes(), path.name)


def predictions(session: Session, request: Request) -> Response:
    tagger = session.tagger()
    options = session.data.options
    parts: list[bytes] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.csv")
        for sheet in session.data.cells.sheets:
            tagger.predict(sheet.path, decimal=options.decimal, encoding=options.encoding, out=path)
            content = path.read_bytes()
            if parts:  # only the first table keeps its header
                content = content.partition(b"\r\n")[2]
            parts.append(content)
        return _attachment(b"".join(parts), path.name)


def labelled_table(session: Session, request: Request) -> Response:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labelled.csv")
        write_csv(path, ([spreadsheet_id(row_id), *cells] for row_id, *cells in session.results.labelled_rows()))
        return _attachment(path.read_bytes(), path.name)
