"""Knowledge: adding, searching, keeping up to date, and lending to an agent."""

import asyncio
import json
import os
import pickle
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pixagent import InvalidInput, Knowledge, MockModel, NotFound, ProviderError, ToolCall, sql
from pixagent.messages import Reply, Text
from tests.support.documents import pdf, picture
from tests.support.embedding_servers import by_words
from tests.support.helpers import dump, start_python, told
from tests.support.loopback import Fail


class Counting:
    """An embedder that keeps what it was asked."""

    def __init__(self):
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        return by_words(texts)


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)


def names(sources):
    return [Path(source).name for source in sources]


def contents(hits):
    return [hit.content for hit in hits]


@pytest.fixture
def docs():
    write(
        {
            "docs/returns.md": "# Returns\nA refund takes thirty days.\n# Parking\nLeave your car outside.",
            "docs/manual.pdf": pdf("Unpack the kettle.", "Descale it with vinegar."),
            "docs/stock/items.csv": "item,shelf\nteapot,B2\nwhisk,C7\n",
        }
    )
    return "docs"


def test_hits_carry_their_place(db, docs):
    shop = Knowledge("shop", db)
    assert names(shop.add(docs).added) == ["manual.pdf", "returns.md", "items.csv"]

    [page], [row], [section] = map(shop.search, ("descaling?", "WHISK", '"refund" OR (-*'))
    assert (page.source, page.page, page.row) == (Path("docs/manual.pdf").absolute().as_posix(), 2, None)
    assert (row.content, row["row"]) == ("item: whisk\nshelf: C7", 3)
    assert (section.heading, section.score > 0) == ("Returns", True)
    assert shop.search("zebra") == shop.search("") == []
    assert asyncio.run(shop.a_search("whisk")) == [row]
    chunks = sql("SELECT * FROM pixagent_chunks WHERE row IS NOT NULL ORDER BY seq", db=db)
    assert chunks.columns == ["knowledge", "timestamp", "source", "seq", "page", "row", "heading", "content"]
    assert (chunks["knowledge"], chunks["seq"], chunks["row"]) == (["shop"] * 2, [1, 2], [2, 3])


def test_meaning_reranking_and_separation(db, docs, build):
    Knowledge("shop", db).add(docs)
    Knowledge("other", db, by_words).add(text="Another car, another refund.")
    build(["A car."], embedder=by_words).chat("Which car?")

    shop = Knowledge("shop", db, by_words)
    assert shop.search("automobile")[0].heading == "Parking"
    assert all("docs/" in hit.source for hit in shop.search("another car", k=50))
    shortest = Knowledge("shop", db, by_words, reranker=lambda query, texts: [-len(text) for text in texts])
    assert contents(shortest.search("refund kettle", k=1)) == ["Unpack the kettle."]


def test_an_agent_searches_with_the_tool(db, docs, build, mode):
    shop = Knowledge("shop", db)
    shop.add(docs, source="handbook")
    tool = pickle.loads(pickle.dumps(shop.as_tool(k=1)))
    agent = build([ToolCall("search_shop", {"query": "descale"}), "With vinegar."], tools=[tool])
    assert mode(agent, "How do I descale it?").text == "With vinegar."
    assert json.loads(told(agent.model.requests[-1])[0].text) == [
        {"source": "handbook/manual.pdf", "page": 2, "content": "Descale it with vinegar."}
    ]


def test_adding_again_does_only_what_changed(db, docs, monkeypatch):
    embedder = Counting()
    shop = Knowledge("shop", db, embedder)
    shop.add(docs)
    embedder.texts.clear()
    monkeypatch.chdir(docs)
    assert repr(shop.add(".", "*.md", [Path("manual.pdf")])) == "Report(3 unchanged)"

    write({"stock/items.csv": "item,shelf\nladle,A1\nladle,A1\nwhisk,C7\n"})
    assert names(shop.add(".").updated) == ["items.csv"]
    assert embedder.texts == ["item: ladle\nshelf: A1"] * 2
    assert shop.search("whisk")[0].row == 4
    assert "teapot" not in str(shop.search("teapot", k=50))
    assert "item: teapot" not in dump(db)


def test_removing(db, docs):
    shop = Knowledge("shop", db, by_words)
    shop.add(docs, "Closed on Sundays.")
    Path("docs/returns.md").unlink()
    assert shop.add(docs).removed == []
    assert shop.add("docs-typo", prune=True).removed == []
    assert names(shop.add(docs, prune=True).removed) == ["returns.md"]

    with pytest.raises(NotFound, match="nothing was removed"):
        shop.remove("docs/manual.pdf", "docs/sto")
    assert names(shop.remove("docs/stock")) == ["items.csv"]
    assert not {"refund", "whisk"} & set(" ".join(contents(shop.search("refund whisk", k=50))).split())
    assert len(shop.remove(*shop.sources())) == 2
    assert shop.search("kettle") == []
    assert "Unpack the kettle" not in dump(db)


def test_texts(db):
    notes = Knowledge("notes", db)
    notes.add("Open 24/7.", ["the key is under the mat", "Open 24/7."], text="a\0b \udc81 key.txt")
    asyncio.run(notes.a_add(text="# Hours\nNine to five", source="hours.md"))
    assert notes.add(text="# Hours\nTen to six", source="hours.md").updated == ["hours.md"]
    assert len(notes.sources()) == 4
    assert contents(notes.search("hours")) == ["Hours\n\nTen to six"]
    assert len(notes.search("key")) == 2
    typos = ["notes.txt", "my tax notes.pdf", "docs/My Old Files", "*.md", "https://example.invalid/a"]
    assert list(notes.add(typos).failed) == typos


def test_a_bad_file_is_named_and_the_others_go_in(db, docs, caplog):
    shop = Knowledge("shop", db)
    shop.add(docs)
    write({"docs/manual.pdf": "junk", "docs/new.txt": "Fresh", "docs/a.xlsx": "?", "docs/.env": "KEY=1"})
    write({"docs/.git/notes.txt": "hidden", "docs/photo.png": picture()})
    report = shop.add(docs, prune=True)
    assert (names(report.failed), names(report.added)) == (["manual.pdf"], ["new.txt"])
    assert names(report.skipped) == ["a.xlsx", "photo.png"]
    assert "manual.pdf" in caplog.text
    assert "manual.pdf" in repr(report)
    assert shop.search("vinegar")[0].page == 2


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
def test_odd_entries_in_a_folder(db):
    write({"docs/a\udce9.txt": "One", os.fsdecode(b"docs/a\xe8.txt"): "Two", "other/b.txt": "Three"})
    Path("docs/loop").symlink_to(".")
    Path("docs/gone.txt").symlink_to("nowhere")
    os.mkfifo("docs/pipe.txt")
    report = Knowledge("notes", db).add("docs")
    assert (len(report.added), sorted(names(report.failed))) == (2, ["gone.txt", "loop", "pipe.txt"])


@pytest.mark.slow
def test_a_killed_add_resumes(db):
    write(
        {
            f"docs/{number}.csv": "file,row\n" + "".join(f"{number},{i}\n" for i in range(100))
            for number in range(6)
        }
    )
    code = """
        import os, sys
        from pixagent import Knowledge
        from tests.test_knowledge import Counting
        def die(stage, done, total):
            if stage == sys.argv[2] and done >= 2:
                os._exit(9)
        Knowledge("notes", sys.argv[1], Counting()).add("docs", progress=die)
    """
    for stage, chunks in (("reading", 200), ("embedding", 600)):
        with start_python(code, db, stage) as process:
            assert process.wait() == 9
        assert len(sql("SELECT seq FROM pixagent_chunks", db=db)) == chunks

    embedder, seen = Counting(), []
    notes = Knowledge("notes", db, embedder)
    assert repr(notes.add("docs", progress=lambda *state: seen.append(state))) == "Report(6 unchanged)"
    stage, done, total = seen[-1]
    assert (stage, done, ("reading", 6, 6) in seen) == ("embedding", total, True)
    assert len(embedder.texts) - 1 == total < 600  # one stored text is tried again, to know the model


def test_a_bar_is_shown_only_where_wanted(docs, capsys):
    Knowledge("shop").add(docs)
    assert capsys.readouterr().err == ""
    Knowledge("shop").add(docs, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_writers_at_once_leave_one_whole_version(db):
    def add(number):
        text = "\n".join(f"# Part {part}\nversion{number}" for part in range(20))
        Knowledge("notes", db, by_words).add(text=text, source="same.md")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(12)))
    hits = Knowledge("notes", db, by_words).search("part", k=100)
    assert (len(hits), len({hit.content.split()[-1] for hit in hits})) == (20, 1)


def test_media_is_found_by_its_description_and_handed_over(db, build):
    write({"media/a.png": picture(), "media/b.png": picture("blue")})
    with wave.open("media/c.wav", "wb") as recording:
        recording.setparams((1, 2, 8000, 0, "NONE", ""))
        recording.writeframes(bytes(800))
    model = MockModel(["A red bicycle.", Reply((Text("A blue"),), "length"), "The meeting is at noon."])
    album = Knowledge("album", db, describer=model)
    assert names(album.add("media").failed) == ["b.png"]
    assert model.requests[2].messages[0].media[0].mime_type == "audio/wav"
    assert len(Knowledge("album", db).add("media").unchanged) == 2

    Path("media/a.png").unlink()
    [hit] = album.search("bicycle")
    assert (hit.mime_type, album.original(hit.source).data) == ("image/png", picture())
    agent = build(
        [ToolCall("search_album", {"query": "bicycle"}), "Red."], tools=[album.as_tool(originals=True)]
    )
    agent.tool_call("Which colour?")
    assert told(agent.model.requests[-1])[0].media[0].data == picture()


def test_a_providers_model_describes(openai_server):
    write({"a.png": picture(), "b.mp4": b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom"})
    album = Knowledge("album", describer=openai_server.play(Fail(503), "A red square.").model())
    [reason] = album.add("a.png", "b.mp4").failed.values()
    assert "cannot describe it" in reason
    assert contents(album.search("square")) == ["A red square."]


def test_scanned_pages_wait_for_a_describer(db):
    write({"a.pdf": pdf("Typed words.", None)})
    report = Knowledge("notes", db).add("a.pdf")
    assert (names(report.added), "Pages [2]" in report.skipped[report.added[0]]) == (["a.pdf"], True)
    notes = Knowledge("notes", db, describer=lambda media: f"Handwriting in {media.mime_type}.")
    assert notes.add("a.pdf").updated
    assert notes.search("handwriting")[0].page == 2
    assert Knowledge("notes", db).add("a.pdf").unchanged


def test_an_embedder_that_fails_loses_nothing(db, docs):
    failures = [ProviderError("No credit.", "quota")]

    def flaky(texts):
        if failures:
            raise failures.pop()
        return by_words(texts)

    shop = Knowledge("shop", db, flaky)
    with pytest.raises(ProviderError, match="No credit"):
        shop.add(docs)
    assert shop.search("automobile")[0].heading == "Parking"


def test_bad_arguments():
    notes = Knowledge("notes")
    for call, complaint in (
        (lambda: notes.add(), "nothing to add"),
        (lambda: notes.add(b"bytes"), "Cannot add a bytes"),
        (lambda: notes.add(""), "blank"),
        (lambda: notes.add({"title": "Some text."}), "Cannot add a dict"),
        (lambda: notes.add("a.txt", "b.txt", source="both"), "one file"),
        (lambda: notes.add("a.txt", encoding="ansi-ish"), "no encoding"),
        (lambda: notes.add("a.txt", recursive=True), "no option 'recursive'"),
        (lambda: notes.search("a", k=-1), "k must"),
        (lambda: Knowledge("notes", chunk_size=0), "chunk_size"),
    ):
        with pytest.raises(InvalidInput, match=complaint):
            call()
