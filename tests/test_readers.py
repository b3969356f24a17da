"""What Knowledge makes of each type of file, as people really save it."""

import csv
import io
import zipfile
from pathlib import Path
from unicodedata import normalize

import docx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixagent import Knowledge, sql
from tests.support.documents import pdf, picture

TABLE = 'name,city,note\nJosé,Zürich,"hot, with ""milk"""\nAda,São Paulo,\n'
ROWS = ['name: José\ncity: Zürich\nnote: hot, with "milk"', "name: Ada\ncity: São Paulo"]


def read(name, data, columns="content", **options):
    """The chunks of a file, or the reason why it has none."""
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    notes = Knowledge("notes", "notes.db")
    notes.remove(*notes.sources())
    if failed := notes.add(name, source=name, **options).failed:
        return failed[name]
    rows = sql(f"SELECT {columns} FROM pixagent_chunks ORDER BY seq", db="notes.db")
    return [tuple(row.values()) for row in rows] if "," in columns else rows[columns]


@pytest.mark.parametrize(
    "data",
    [
        TABLE,
        *(TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        normalize("NFD", TABLE),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", ",,\n\n,,\n"),
        *(TABLE.replace(",", mark).replace(f"hot{mark}", "hot,") for mark in (";", "\t", "|", ", ")),
        "sep=;\n" + TABLE.replace(",", ";").replace("hot;", "hot,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert read("PEOPLE.CSV", data) == ROWS


@pytest.mark.parametrize(
    ("data", "chunks"),
    [
        ("Staff, 2024\n\na,b,c\nx,y,z\n", [(1, "Staff | 2024"), (4, "a: x\nb: y\nc: z")]),
        ('a,b\n"x\ny",z\np,q\n', [(2, "a: x\ny\nb: z"), (3, "a: p\nb: q")]),
        ("item;price\ntea;1,50\njam;2,75", [(2, "item: tea\nprice: 1,50"), (3, "item: jam\nprice: 2,75")]),
        (",name,2023\n0,Ada,7\n", [(2, "0\nname: Ada\n2023: 7")]),
        ("1,tea\n2,jam\n", [(1, "1 | tea"), (2, "2 | jam")]),
        ("a,b\nx,y\nhot, sweet,z\np,q", [(2, "a: x\nb: y"), (3, "hot | sweet | z"), (4, "a: p\nb: q")]),
        ("a,b\nhot, sweet,z\n", [(1, "a | b"), (2, "hot | sweet | z")]),
        ("Who,,,Pay\na,b,c,d\nw,x,y,z\n", [(1, "Who | Pay"), (3, "a: w\nb: x\nc: y\nd: z")]),
        ('a\tb\n"x\ty"\tz\n', [(2, "a: x\ty\nb: z")]),
        ("note\nhot, sweet\ncold\nflat", [(1, "note"), (2, "hot, sweet"), (3, "cold"), (4, "flat")]),
        ("From,Shop\n\na,b\nx,1", [(1, "From | Shop"), (4, "a: x\nb: 1")]),
        ("Who,,Pay\na,b,c\nx,y,1", [(1, "Who | Pay"), (3, "a: x\nb: y\nc: 1")]),
        ("a,b\nx,n/a\ny,1", [(2, "a: x\nb: n/a"), (3, "a: y\nb: 1")]),
        ('a\tb\n"Hi" she said\t5" nail\n', [(2, 'a: "Hi" she said\nb: 5" nail')]),
        ("a,b\n", [(1, "a | b")]),
    ],
)
def test_no_value_is_lost_or_given_a_wrong_name(data, chunks):
    assert read("a.csv", data, "row, content") == chunks


cell = st.text('ab é,;|\t"\n', min_size=1, max_size=6).map(lambda text: f"x{text}y".replace(" \n", "\n"))


@given(st.lists(st.tuples(cell, cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_table_that_is_written_properly_is_read_back(rows, separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([("p", "q", "r"), *rows])
    expected = [
        "\n".join(line.rstrip(" ") for line in f"p: {p}\nq: {q}\nr: {r}".split("\n")) for p, q, r in rows
    ]
    assert read("a.csv", stream.getvalue()) == expected


def test_an_encoding_is_not_guessed_from_too_little():
    polish = "Łukasz, Gdańsk".encode("cp1250")
    assert "encoding=" in read("a.txt", polish)
    assert read("a.txt", polish, encoding="cp1250") == ["Łukasz, Gdańsk"]
    assert read("a.txt", "Zürich", encoding="cp1250") == ["Zürich"]
    japanese = "返品は三十日以内にお願いします。"
    assert read("a.txt", japanese.encode("cp932")) == [japanese]
    assert read("a.html", b'<meta charset="windows-1250"><p>' + polish) == ["Łukasz, Gdańsk"]
    assert "Line 1 is UTF-8" in read(
        "a.txt", "Café in Zürich, São Paulo\n".encode() + "Señor".encode("cp1252")
    )


def test_markdown_is_split_at_its_headings():
    text = "---\ntitle: x\n---\n# Returns\nFree.\n```\n# code\n```\n\nFees\n----\n### Sofas\n£25\n# Later\n"
    assert read("a.md", text, "heading, content") == [
        (None, "---\ntitle: x\n---"),
        ("Returns", "Returns\n\nFree.\n```\n# code\n```"),
        ("Returns > Fees > Sofas", "Returns > Fees > Sofas\n\n£25"),
        ("Later", "Later"),
    ]


def test_html_is_read_as_it_is_seen():
    page = """<title>Shop</title><style>p {}</style><script>let a = "<p>no</p>"</script><!-- no -->
        <H1>Re<em>turns</em><a>¶</a></H1><p>Up to <b>10</b><sup>3</sup> days &amp;
        more.<br>Keep it.<img alt="A box"><table><tr><th>Item<th>Size<th>Fee<tr><td><p>Sofa<td><td>£25</table>
        <pre>a\n  b</pre><ul><li>one<li>two</ul></body></html>After"""
    body = "Up to 10^3 days & more.\nKeep it. A box\n\nItem | Size | Fee\nSofa | | £25\n\na\n  b\n\none\ntwo"
    assert read("a.htm", page) == ["Shop", f"Returns\n\n{body}\n\nAfter"]
    assert read("a.html", "<div><font>" * 5000 + "deep") == ["deep"]


def test_long_text_is_split_between_sentences_and_nothing_is_lost():
    sentences = [f"This is sentence number {number}." for number in range(200)]
    chunks = read("a.txt", " ".join(sentences))
    assert all(len(chunk) <= 1000 and chunk.startswith("This") and chunk.endswith(".") for chunk in chunks)
    assert all(any(sentence in chunk for chunk in chunks) for sentence in sentences)


def test_pdf_pages():
    assert read("a.pdf", pdf("First", "", "Third"), "page, content") == [(1, "First"), (3, "Third")]
    assert read("a.pdf", pdf("No copying", user_password="", owner_password="x")) == ["No copying"]


def test_word():
    document, stream = docx.Document(), io.BytesIO()
    document.add_heading("Returns", 1)
    paragraph = document.add_paragraph("Within ")
    namespace = docx.oxml.ns.nsdecls("w")
    for change in (
        "<w:del {}><w:r><w:delText>14</w:delText></w:r></w:del>",
        "<w:ins {}><w:r><w:t>30</w:t></w:r></w:ins>",
    ):
        paragraph._p.append(docx.oxml.parse_xml(change.format(namespace)))
    paragraph.add_run(" days.")
    document.add_picture(io.BytesIO(picture()))
    for place, text in zip(document.add_table(1, 2).rows[0].cells, ("Sofa", "£25"), strict=True):
        place.text = text
    document.save(stream)
    assert read("a.docx", stream.getvalue()) == ["Returns\n\nWithin 30 days.\n\nSofa | £25"]


def archive(document):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr("word/document.xml", document)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.txt", lambda: "", "empty"),
        ("a.html", lambda: "<script>draw()</script>", "no text"),
        ("a.txt", picture, "image/png, not text"),
        ("a.xlsx", lambda: archive(b"<a/>"), "not text"),
        ("a.dat", lambda: bytes(range(256)) * 4, "not text"),
        ("a.csv", lambda: 'a,b\nx,y\n"open,z\np,q\n', "Row 3 has a stray quotation mark"),
        ("a.pdf", lambda: pdf("Text")[:200], "damaged"),
        ("a.pdf", lambda: pdf("Text", user_password="x"), "password"),
        ("a.pdf", lambda: pdf(None), "scan"),
        ("a.docx", lambda: "plain text", "Save it again"),
        ("a.docx", lambda: archive(b"<a>"), "damaged"),
    ],
)
def test_a_bad_file_gets_its_reason(name, make, reason):
    assert reason in read(name, make())


@pytest.mark.slow
def test_what_is_too_large_is_refused():
    assert "250,000 rows" in read("a.csv", "a\n" + "x\n" * 250_001)
    assert "unpacks to over" in read("a.pdf", pdf("x" * 21 * 2**20))
    assert "unpacks to over" in read("a.docx", archive(b" " * 41 * 2**20))
