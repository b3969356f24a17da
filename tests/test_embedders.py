"""Embedders and rerankers: hosted, local and plain functions."""

import pickle
import shutil
import traceback
from functools import partial

import numpy as np
import pytest

from pixagent import Agent, FunctionEmbedder, InvalidInput, MockModel, ProviderError
from pixagent.models.embedders import BedrockEmbedder, LocalEmbedder, embedder_for, restore_embedder
from pixagent.search.knowledge import Knowledge
from tests.support.embedding_servers import (
    CohereEmbeddings,
    GeminiEmbeddings,
    OpenAIEmbeddings,
    TitanEmbeddings,
    by_words,
    vector_of,
)
from tests.support.helpers import dump, python
from tests.support.loopback import KEY, Fail, Raw


@pytest.fixture(params=[OpenAIEmbeddings, GeminiEmbeddings, TitanEmbeddings, CohereEmbeddings])
def server(request):
    with request.param() as running:
        yield running


def unit(texts, width=64):
    rows = np.array([vector_of(text, width) for text in texts])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_each_text_gets_its_own_unit_vector_in_order(server):
    embedder = server.embedder(dimensions=32)
    texts = [f"text {number} of many" for number in range(embedder.batch_size + 3)]
    vectors = embedder.embed(texts)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, unit(texts, 32), atol=1e-6)
    assert len(server.bodies) == (len(texts) if server.most == 1 else 2)

    assert embedder.embed(["", "a\0b\udc81", "語" * 50_000], is_query=True).shape == (3, 32)
    assert not server.rejections
    server.longest = 300  # a model with a smaller context than we know of
    np.testing.assert_allclose(embedder.embed(["red", "car " * 500])[0], unit(["red"], 32)[0], atol=1e-6)


def test_failures_are_retried_once_over_and_explained(server):
    embedder = server.embedder()
    server.play(Fail(429), Fail(503))
    assert len(embedder.embed(["a"])) == 1
    assert len(server.bodies) == 3

    embedder.max_retries = 0
    server.play(Fail(503, "Down for now."), Raw(b"{}"))
    with pytest.raises(ProviderError, match="Down for now"):
        embedder.embed(["a"])
    with pytest.raises(ProviderError, match="without vectors"):
        embedder.embed(["a"])

    wrong = "dummy-wrong-key"
    with pytest.raises(ProviderError, match="Bad key") as refusal:
        server.embedder(api_key=wrong).embed(["a"])
    assert wrong not in "".join(traceback.format_exception(refusal.value))


def test_an_embedder_is_rebuilt_without_its_key(server):
    embedder = server.embedder(dimensions=8)
    expected = embedder.embed(["red car"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(embedder)).embed(["red car"]), expected)
    assert restore_embedder(embedder.name, embedder.settings()).name == embedder.name
    assert KEY not in f"{embedder!r} {embedder.settings()}"
    others = (server.embedder(), server.embedder(dimensions=8, base_url="http://127.0.0.1:1/v1"))
    assert embedder.name not in [other.name for other in others]


@pytest.mark.slow
def test_only_the_configured_provider_is_called_after_reopening(db, monkeypatch):
    with GeminiEmbeddings() as gemini, OpenAIEmbeddings() as openai:
        for name, value in (gemini.environment() | openai.environment()).items():
            monkeypatch.setenv(name, value)
        agent = Agent("support", model=MockModel(["Noted.", "Fine."]), db=db, embedder="gemini")
        agent.chat("I drive a car", conversation_id="one")
        agent.chat("Tea please", conversation_id="two")
        Knowledge("notes", db, "gemini/gemini-embedding-2").add(text="A refund takes days.")

        assert Agent.load("support", db=db).search("automobile")[0].content == "I drive a car"
        assert Knowledge("notes", db).search("reimbursement")[0].content == "A refund takes days."
        assert "task: search result | query: automobile" in [gemini.texts(body)[0] for body in gemini.bodies]
        assert not openai.bodies
    assert KEY not in dump(db)


def test_functions_that_differ_have_different_names():
    def of_width(width):
        return lambda texts: [vector_of(text, width) for text in texts]

    first, second = (lambda texts: [[1, 0]] * len(texts)), (lambda texts: [[0, 1]] * len(texts))
    functions = [first, second, of_width(8), of_width(16), partial(map, vector_of), partial(map, len)]
    assert len({embedder_for(function).name for function in functions}) == len(functions)
    assert embedder_for(of_width(8)).name == embedder_for(of_width(8)).name
    assert FunctionEmbedder(first, "mine").name == FunctionEmbedder(second, "mine").name


@pytest.mark.slow
def test_a_functions_name_is_the_same_in_a_new_process_which_imports_nothing_heavy():
    code = """
        import sys
        from pixagent.models.embedders import embedder_for
        [embedder_for(name) for name in ("local", "openai", "gemini", "bedrock")]
        print(sys.modules.keys() & {"numpy", "openai", "boto3", "google.genai", "fastembed"})
        print(embedder_for(lambda texts: [[text in {"a", "b", "c", "d"}] for text in texts]).name)
    """
    here = embedder_for(lambda texts: [[text in {"a", "b", "c", "d"}] for text in texts])
    assert python(code).split() == ["set()", here.name]


@pytest.mark.slow
def test_a_model_swapped_behind_a_function_is_noticed(tmp_path):
    code = """
        import sys
        from pixagent.search.knowledge import Knowledge
        model = eval(sys.argv[2])
        notes = Knowledge("notes", sys.argv[1], lambda texts: [model] * len(texts))
        try:
            print(notes.add(text="A note."))
        except ValueError as error:
            print(error)
    """
    assert python(code, tmp_path / "a.db", [1, 0]) == "Report(1 added)"
    assert "other vectors than those stored" in python(code, tmp_path / "a.db", [0, 1])


@pytest.mark.parametrize(
    ("vectors", "complaint"),
    [
        ([[1.0]], r"shape \(1, 1\)"),
        ([1.0, 2.0], r"shape \(2,\)"),
        ([[], []], "shape"),
        (None, "shape"),
        ([[1.0], [1.0, 2.0]], "one length"),
        ([[1.0], [float("nan")]], "NaN"),
    ],
)
def test_bad_vectors_are_refused(vectors, complaint):
    with pytest.raises(ProviderError, match=complaint):
        embedder_for(lambda texts: vectors).embed(["a", "b"])


def test_zeros_stay_zeros():
    assert embedder_for(lambda texts: ([0, len(text) - 1] for text in texts)).embed(
        ["a", "abc"]
    ).tolist() == [
        [0, 0],
        [0, 1],
    ]


def test_bad_specs():
    async def later(texts):
        return by_words(texts)

    for build, complaint in (
        (partial(embedder_for, "text-embedding-3-small"), "provider/model-id"),
        (partial(embedder_for, later), "not an async one"),
        (partial(BedrockEmbedder, "acme.embed"), "Pass a function"),
        (partial(Knowledge, "notes", reranker="best"), "which reranker"),
        (partial(embedder_for(by_words).embed, "one text"), "list of texts"),
    ):
        with pytest.raises(InvalidInput, match=complaint):
            build()


def test_a_stored_function_must_be_passed_again(db):
    Knowledge("notes", db, by_words).add(text="A note.")
    with pytest.raises(InvalidInput, match="embedder= again"):
        Knowledge("notes", db).search("note")


@pytest.mark.slow
def test_the_local_model_finds_meaning_and_then_loads_with_no_network(tmp_path):
    notes = Knowledge("notes", tmp_path / "a.db", "local")
    notes.add("My kitten sleeps all day.", "Taxes are due in April.", "word " * 3000 + "end.")
    assert notes.search("feline naps")[0].content == "My kitten sleeps all day."
    code = """
        import os, sys
        from pixagent.search.knowledge import Knowledge
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(1))
        print(Knowledge("notes", sys.argv[1]).search("paying the government")[0].content)
        print(os.environ["ORT_DISABLE_TELEMETRY"])
    """
    assert python(code, tmp_path / "a.db").splitlines() == ["Taxes are due in April.", "1"]


@pytest.fixture
def model_folder(tmp_path):
    from huggingface_hub import snapshot_download

    cached = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
    return shutil.copytree(cached, tmp_path / "model")


@pytest.mark.slow
def test_a_local_model_from_a_folder(model_folder, tmp_path):
    expected = embedder_for("local").embed(["a cat"])
    np.testing.assert_allclose(embedder_for("local/model").embed(["a cat"]), expected, atol=1e-5)
    prefixed = LocalEmbedder(model_folder, query_prefix="a ")
    np.testing.assert_allclose(prefixed.embed(["cat"], is_query=True), expected, atol=1e-5)

    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidInput, match="ONNX export"):
        embedder_for("local/empty").embed(["a"])
    with pytest.raises(ProviderError, match="is not a folder"):
        embedder_for(f"local/{tmp_path}/typo").embed(["a"])


@pytest.mark.slow
def test_a_local_reranker_from_a_folder(model_folder, tmp_path):
    """The model is a graph made here, which scores a pair by its number of tokens."""
    import onnx

    graph = """
        <ir_version: 8, opset_import: ["" : 17]>
        count (int64[B, T] input_ids, int64[B, T] attention_mask) => (float[B, 1] logits) {
            axes = Constant <value = int64[1] {1}> ()
            mask = Cast <to = 1> (attention_mask)
            logits = ReduceSum (mask, axes)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), model_folder / "onnx" / "model.onnx")
    notes = Knowledge("notes", tmp_path / "a.db", reranker=f"local/{model_folder}")
    notes.add("Green tea.", "Some tea, with a lot of milk and sugar.")
    assert pickle.loads(pickle.dumps(notes)).search("green tea")[0].content.startswith("Some tea")
