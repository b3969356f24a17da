"""Stand-ins for the providers' embedding endpoints, and a small embedder that needs no model."""

import base64
import re
import zlib

import numpy as np

from pixagent.models.embedders import BedrockEmbedder, GeminiEmbedder, OpenAIEmbedder
from tests.support.claude_servers import BedrockServer
from tests.support.gemini_servers import GeminiServer
from tests.support.loopback import KEY, Fail, require
from tests.support.openai_servers import ChatServer

SYNONYMS = {"automobile": "car", "reimbursement": "refund"}


def vector_of(text, width=64):
    """Counts of words, in which synonyms are one."""
    vector = [0.0] * width
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % width] += 1
    return vector


def by_words(texts):
    return [vector_of(text) for text in texts]


class Embedding:
    """What the stand-ins share. `longest` is the most bytes that one takes in a text."""

    longest = 8192
    options = {}  # noqa: RUF012

    def embedder(self, **options):
        return self.embedder_cls(**{"api_key": KEY, "base_url": self.url, **self.options, **options})

    def check(self, path, headers, body):
        if not any(KEY in value for value in headers.values()):
            raise Fail(401, f"Bad key: {headers.get('authorization')} {headers.get('x-goog-api-key')}")
        require(re.search(self.path, path), f"Unknown path {path}")
        texts = self.texts(body)
        require(0 < len(texts) <= self.most, "Too many texts")
        require(all(text.strip() for text in texts), "A text is blank")
        if any(len(text.encode()) > self.longest for text in texts):
            raise Fail(400, "The input is too long")


class OpenAIEmbeddings(Embedding, ChatServer):
    embedder_cls, path, most = OpenAIEmbedder, r"/embeddings$", 2048

    def texts(self, body):
        return body["input"]

    def reply(self, say, body):
        vectors = np.array([vector_of(text, body.get("dimensions", 64)) for text in body["input"]], "<f4")
        data = [{"index": i, "embedding": base64.b64encode(row).decode()} for i, row in enumerate(vectors)]
        return {"data": data[::-1]}


class GeminiEmbeddings(Embedding, GeminiServer):
    embedder_cls, path, most = GeminiEmbedder, r":batchEmbedContents$", 100

    def texts(self, body):
        return [" ".join(part["text"] for part in item["content"]["parts"]) for item in body["requests"]]

    def reply(self, say, body):
        first = body["requests"][0]
        width = first.get("embedContentConfig", first).get("outputDimensionality", 64)
        texts = [re.sub(r"^.*?\| (text|query): ", "", text) for text in self.texts(body)]
        return {"embeddings": [{"values": vector_of(text, width)} for text in texts]}


class TitanEmbeddings(Embedding, BedrockServer):
    embedder_cls, path, most = BedrockEmbedder, r"/invoke$", 1
    options = {"region": "us-east-1"}  # noqa: RUF012

    def texts(self, body):
        return [body["inputText"]]

    def reply(self, say, body):
        return {"embedding": vector_of(body["inputText"], body.get("dimensions", 64))}


class CohereEmbeddings(TitanEmbeddings):
    most = 96
    options = {"region": "us-east-1", "model_id": "cohere.embed-v4:0"}  # noqa: RUF012

    def texts(self, body):
        require(body["input_type"] in ("search_query", "search_document"), "Bad input_type")
        return body["texts"]

    def reply(self, say, body):
        width = body.get("output_dimension", 64)
        return {"embeddings": {"float": [vector_of(text, width) for text in body["texts"]]}}
