"""Attachments: the forms they come in, how they are stored, and what each provider gets."""

import base64
import io
import json
import random
import zipfile
from pathlib import Path

import docx
import pytest
from PIL import Image

from pixagent import Agent, InvalidInput, Media, MockModel, ProviderError, ToolCall
from pixagent.media import MAX_BYTES, attach
from tests.support.helpers import execute
from tests.support.loopback import Fail, Say
from tests.support.openai_servers import ChatServer
from tests.support.samples import MP4, PDF, PNG, WAV, picture
from tests.support.servers import SERVERS, agent_on, serving, serving_all

server = serving(*SERVERS)
chat = serving(ChatServer)
servers = serving_all()

MARKER = "An attachment that this model cannot read"
TABLE = "Stadt;Größe\r\nKöln;3\r\n"


def encoded(data):
    return base64.b64encode(data).decode()


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a.txt", "Hello")


DOCX = saved(docx.Document().save)
FILES = {"png": PNG, "gif": picture("GIF"), "pdf": PDF, "docx": DOCX, "wav": WAV, "mp4": MP4}
TAKEN = {
    "openai-chat": "png gif pdf wav",
    "openai": "png gif pdf docx",
    "anthropic": "png gif pdf",
    "bedrock": "png gif pdf docx",
    "gemini": "png pdf wav mp4",
}


def opened(media):
    return Image.open(io.BytesIO(media.data))


def test_every_form_reaches_the_model_and_stays_in_the_window(build):
    Path("a.jpg").write_bytes(PNG)
    url = "https://example.invalid/a.PNG?size=2"
    forms = ["a.jpg", Path("a.jpg"), PNG, bytearray(PNG), f"data:image/png;base64,{encoded(PNG)}"]
    forms += [Media("Image/PNG; x=1", PNG, name="a\0b"), Image.open("a.jpg"), url]
    agent = build(["Red.", "Yes."])
    agent.chat("", attachments=forms)
    agent.chat("Sure?", image="https://example.invalid/photo")

    first, _, last = agent.model.requests[1].messages
    assert first == agent.model.requests[0].messages[0]
    assert {media.mime_type for media in first.media} == {"image/png"}
    assert [media.data or media.url for media in first.media] == [*[PNG] * 7, url]
    assert last.media[0].mime_type.startswith("image/")


def test_bytes_are_stored_once(build, db):
    def snapshot():
        return Media("image/png", PNG)

    for name in ("support", "sales"):
        agent = build([ToolCall("snapshot"), "Red.", "Red."], name, tools=[snapshot])
        agent.tool_call("Compare.", attachments=[PNG, Media("image/png", PNG, name="copy.png")])
        agent.chat("Again.", image=PNG, conversation_id="other")
    assert execute(db, "SELECT length(data) FROM pixagent_base_contents WHERE data IS NOT NULL") == [
        (len(PNG),)
    ]


@pytest.mark.parametrize(
    ("data", "name", "mime_type"),
    [
        (picture("JPEG"), "a.png", "image/jpeg"),
        (picture("WEBP"), "a", "image/webp"),
        (PDF, "a.txt.PDF", "application/pdf"),
        (PDF, "download.php", "application/pdf"),
        (WAV, "a.WAV", "audio/wav"),
        (b"OggS\0\2" + bytes(99), "a.ogg", "audio/ogg"),
        (b"RIFF\0\1\0\0AVI LIST" + bytes(99), "a.avi", "video/x-msvideo"),
        (DOCX, "a", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
        (saved(zipped), "a", "application/zip"),
        (b"BMW sales rose.", "a", "text/plain"),
        (b"SELECT 1;", "a.sql", "text/plain"),
        (b"a,b\n", "a.CSV", "text/csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_tells_the_type(data, name, mime_type):
    Path(name).write_bytes(data)
    assert attach(name).mime_type == mime_type


@pytest.mark.parametrize("mode", Image.MODES)
def test_a_pil_image_of_any_mode(mode):
    image = opened(attach(Image.new(mode, (3, 2))))
    assert (image.size, image.mode) == ((3, 2), "RGBA" if mode[-1] in "Aa" else "RGB")


def test_deep_grey_keeps_its_contrast():
    image = Image.new("I;16", (3, 1))
    image.putdata([1000, 3000, 5000])
    assert list(opened(attach(image)).convert("L").tobytes()) == pytest.approx([0, 127, 255], abs=1)


def test_a_photo_is_turned_upright_and_stays_small():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.open(io.BytesIO(saved(lambda file: Image.new("RGB", (4, 2)).save(file, "JPEG", exif=exif))))
    assert (attach(photo).mime_type, opened(attach(photo)).size) == ("image/jpeg", (2, 4))

    noise = attach(Image.frombytes("RGB", (1200, 1100), random.Random(0).randbytes(1200 * 1100 * 3)))
    assert (noise.mime_type, len(noise.data) < 3_750_000) == ("image/jpeg", True)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("missing.png", "No such file"),
        (".", "directory"),
        ("a\0b", "Cannot attach"),
        (encoded(PNG) * 9, "Cannot attach"),
        (b"", "is empty"),
        (b"\1\2\3\xff" * 9, "Cannot tell the file type"),
        ("https://example.invalid/report", "does not show its file type"),
        ("data:text/plain,hello", "valid base64"),
        (io.BytesIO(PNG), "Cannot attach a BytesIO"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (Media("image/png"), "needs data="),
        (Media("image/png", encoded(PNG)), "as bytes"),
        (Media(PNG, "image/png"), "starts with a type"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_attached(source, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        attach(source)


def test_a_file_over_our_own_limit():
    with Path("film.mp4").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match=r"film\.mp4 has more than the limit"):
        attach("film.mp4")


def test_an_error_page_saved_as_a_picture():
    Path("photo.jpg").write_text("<html>Sign in</html>")
    with pytest.raises(InvalidInput, match="not a picture"):
        Agent("support", model=MockModel()).chat("What is this?", image="photo.jpg")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_text_in_another_encoding_is_not_garbled(encoding):
    Path("towns.csv").write_bytes(TABLE.encode(encoding))
    with pytest.raises(InvalidInput, match=r"towns\.csv .* is not in UTF-8"):
        attach("towns.csv")


def test_any_model_reads_a_text_file(server):
    Path("towns.csv").write_bytes(TABLE.encode("utf-8-sig"))
    agent_on(server).chat("Sum it.", attachments=["towns.csv"])
    [(_, text)] = server.texts(server.bodies[0])
    assert text.endswith(f"[Attachment: towns.csv (text/csv)]\n{TABLE}")


def test_a_new_attachment_is_sent_or_refused_before_any_request(server):
    agent, taken = agent_on(server), TAKEN[server.adapter.provider].split()
    for kind, data in FILES.items():
        Path(f"my file.v2.{kind}").write_bytes(data)
        if kind in taken:
            agent.chat("", attachments=[f"my file.v2.{kind}"] * 2)
            assert json.dumps(server.bodies[-1]).count(encoded(data)) == 2
        else:
            with pytest.raises(InvalidInput, match=f"cannot take my file.v2.{kind}.* takes only"):
                agent.chat("", attachments=[f"my file.v2.{kind}"])
    limit = agent.model.media_limits["image/png"]
    with pytest.raises(InvalidInput, match=f"limit for this type is {limit:,} bytes"):
        agent.chat("", image=Media("image/png", bytes(limit + 1)))
    assert len(server.bodies) == agent.agent.count() == len(taken)


def test_an_old_attachment_that_does_not_fit_becomes_a_marker(server):
    Agent("support", model=MockModel(["Seen."])).chat("Look.", attachments=list(FILES.values()))
    agent_on(server, evolve=True).chat("And now?")
    sent, taken = json.dumps(server.bodies), TAKEN[server.adapter.provider].split()
    assert [kind for kind, data in FILES.items() if encoded(data) in sent] == taken
    assert sent.count(MARKER) == len(FILES) - len(taken)


def test_media_in_a_tool_result(server):
    def fetch():
        return {"chart": Image.open(io.BytesIO(PNG)), "files": [attach(PDF), attach(MP4)]}

    agent = agent_on(server.play(Say(calls=[("fetch", {}), ("fetch", {})])), tools=[fetch])
    agent.tool_call("Fetch them.")
    agent.chat("Thanks.")
    sees_video = server.adapter.provider == "gemini"
    for sent in map(json.dumps, server.bodies[1:]):
        assert [sent.count(encoded(data)) for data in (PNG, PDF, MP4)] == [2, 2, 2 * sees_video]
        assert (MARKER in sent) != sees_video
    assert agent.tools_table.collect()[0]["tool_output"]["chart"] == "[Attachment 1: image/png]"


def test_a_url_is_passed_on_and_never_fetched(server, monkeypatch):
    fetched, url = [], f"{server.url}/a.png"
    monkeypatch.setattr("tests.support.loopback._Handler.do_GET", fetched.append, raising=False)
    if server.adapter.provider == "bedrock":
        with pytest.raises(InvalidInput, match="pass the file itself"):
            agent_on(server).chat("Look.", image=url)
    else:
        agent_on(server).chat("Look.", image=url)
        assert url in json.dumps(server.bodies)
    assert fetched == []


def test_nova_takes_recordings_and_s3(servers):
    server = servers["bedrock"]
    agent = agent_on(server, model=server.model("global.amazon.nova-2-lite-v1:0"))
    agent.chat("Look.", attachments=[WAV, "s3://films/a.mp4"])
    _, audio, video = server.bodies[0]["messages"][0]["content"]
    assert audio == {"audio": {"format": "wav", "source": {"bytes": encoded(WAV)}}}
    assert video == {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://films/a.mp4"}}}}


def test_a_refused_old_attachment_does_not_block_the_thread_but_a_new_one_fails(chat):
    expired = Fail(400, "Error while downloading the image.")
    agent = agent_on(chat.play("Red.", expired, "Yes.", expired, expired))
    agent.chat("Look.", image="https://example.invalid/a.png")
    assert agent.chat("Sure?", turn_id="t") == "Yes."
    assert MARKER in json.dumps(chat.bodies[2])
    assert MARKER in agent.turn("t").request(1).messages[0].text
    with pytest.raises(ProviderError, match="while downloading"):
        agent.chat("And this?", image=PNG)
    assert encoded(PNG) in json.dumps(chat.bodies[-1])
