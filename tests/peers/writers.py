"""Writes workbooks and Avro container files with other programs' libraries, for tests/it/packed."""

import datetime
import zipfile

UTC = datetime.UTC


def openpyxl_book(name, rows, edit=None):
    """`edit` is given the sheet before it is saved."""
    import openpyxl

    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if edit:
        edit(book.active)
    book.save(name)


def xlsxwriter_book(name, rows, edit=None, **options):
    """A cell is a value, or a tuple of a value and its number format. `edit` is given the book and the sheet."""
    import xlsxwriter

    with xlsxwriter.Workbook(name, {"default_date_format": "dd/mm/yyyy", **options}) as book:
        sheet = book.add_worksheet()
        for down, row in enumerate(rows):
            for across, cell in enumerate(row):
                if isinstance(cell, tuple):
                    sheet.write(down, across, cell[0], book.add_format({"num_format": cell[1]}))
                else:
                    sheet.write(down, across, cell)
        if edit:
            edit(book, sheet)


def rezip(source, name, part, change):
    """Copies a zip archive with one part's bytes changed."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == part else old.read(each))


def record(name="R", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": ty} for key, ty in fields.items()]}


def logical(ty, name, **attributes):
    return {"type": ty, "logicalType": name, **attributes}


def container(name, schema, records, **options):
    import fastavro

    with open(name, "wb") as out:
        fastavro.writer(out, schema, records, **options)
