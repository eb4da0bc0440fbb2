"""Rows of a spreadsheet: .xlsx, .xls or .ods."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from typing import Any

from forumsum.errors import UserError
from forumsum.sources.columns import check_header, known_names
from forumsum.sources.files import open_binary
from forumsum.sources.forums.expansion import Allowance
from forumsum.sources.options import ReadOptions
from forumsum.sources.rows import Row

_HEADER_ROWS = 50


def read_workbook_rows(path: str, options: ReadOptions) -> Iterator[Row]:
    """The rows of the one visible sheet that has known column names, or else of the first sheet that is not empty."""
    sheets = _load_sheets(path)
    headers = {name: _find_header(sheet, options) for name, sheet in sheets.items()}
    known_counts = {name: len(known_names(names, options)) for name, (_, names) in headers.items()}
    tables = [name for name, count in known_counts.items() if count > 1]
    if len(tables) > 1:
        raise UserError(f"{path} holds several tables, such as {tables[0]!r} and {tables[1]!r}. Give each a file.")
    if not sheets:
        return
    sheet_name = max(known_counts, key=known_counts.__getitem__)
    header_number, names = headers[sheet_name]
    check_header(names, options, f"{path}, row {header_number}")
    for number, cells in enumerate(sheets[sheet_name].iter_rows(), 1):
        if number > header_number and cells != names and any(str(cell).strip() for cell in cells):
            yield f"row {number}", dict(zip(names, cells, strict=True))


def _load_sheets(path: str) -> dict[str, Any]:
    import python_calamine as calamine

    with open_binary(path) as stream:
        content = stream.read()
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                Allowance(path, len(content)).spend(sum(member.file_size for member in archive.infolist()))
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            names = [
                each.name for each in workbook.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
            ]
            sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    return {name: sheet for name, sheet in sheets.items() if sheet.height}


def _find_header(sheet: Any, options: ReadOptions) -> tuple[int, list[str]]:
    """The number and cells of the first row with the most known names, which skips titles."""
    rows = ([str(cell).strip() for cell in cells] for cells in itertools.islice(sheet.iter_rows(), _HEADER_ROWS))
    return max(enumerate(rows, 1), key=lambda row: (len(known_names(row[1], options)), sum(map(bool, row[1]))))
