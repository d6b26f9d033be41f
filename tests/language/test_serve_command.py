"""`tenon serve` with a decoder, through OpenAI's own client and through plain HTTP."""

import asyncio
import http.client
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from helpers import command
from tenon.language.server._guard import Guard
from text_models import END, HELLO, serving

# The client says so of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
JSON = {"Content-Type": "application/json"}
ENDLESS = {"prompt": "a", "max_tokens": 60_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def address(chat_folder):
    with serving(chat_folder, "--max-body-bytes", 1 << 20) as address:
        yield address


@pytest.fixture
def client(address):
    with openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0) as client:
        yield client


def send(address, path, body=None, headers=JSON):
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, headers)
    return connection


def ask(*arguments, **keywords):
    with closing(send(*arguments, **keywords)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def refusal(*arguments, **keywords):
    status, text = ask(*arguments, **keywords)
    error = json.loads(text)["error"]
    assert error.keys() == {"message", "type", "param", "code"} and error["message"]
    return status, error["param"]


def metric(address, name):
    return float(re.search(rf"^tenon_{name} (\S+)", ask(address, "/metrics")[1], re.M)[1])


def wait_for_queue(address, running, waiting):
    deadline = time.monotonic() + 10
    while [metric(address, f"requests_{x}") for x in ("running", "waiting")] != [running, waiting]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_it_names_its_model(address, client):
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert client.models.retrieve("tiny").id == "tiny"
    assert ask(address, "/health") == (200, '{"status":"ok"}')
    with pytest.raises(openai.NotFoundError, match='no model "other"'):
        client.chat.completions.create(model="other", messages=HELLO)


def test_a_chat_is_the_librarys_whole_or_streamed(client, chat_model):
    messages = [{"role": "user", "content": "Hello there. " * 20}]
    options = {"temperature": 0.8, "top_p": 0.9, "seed": 5, "frequency_penalty": 0.5}
    expected = chat_model.chat(messages, max_tokens=30, **options)
    options |= {"model": "tiny", "messages": messages, "max_completion_tokens": 30}
    whole = client.chat.completions.create(**options)
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason) == (expected.text, expected.finish_reason)
    counts = expected.prompt_tokens, len(expected.tokens)
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == counts

    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**options, **streaming)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert chunks[-1].choices[0].finish_reason == expected.finish_reason
    assert last.choices == [] and last.usage.total_tokens == sum(counts)
    assert last.usage.prompt_tokens_details.cached_tokens >= 64


@pytest.mark.parametrize("stream", [False, True])
def test_each_prompt_gets_its_choices(client, chat_model, stream):
    prompts = ["in the", "thing"]
    expected = [
        chat_model.generate(prompt, max_tokens=16, seed=seed).text
        for prompt in prompts
        for seed in (3, 4)
    ]
    for given in (prompts, [chat_model.encode(prompt) for prompt in prompts]):
        reply = client.completions.create(model="tiny", prompt=given, n=2, seed=3, stream=stream)
        texts = [""] * 4
        for part in reply if stream else [reply]:
            for choice in part.choices:
                texts[choice.index] += choice.text
        assert texts == expected


def test_requests_together_get_the_answers_that_they_get_alone(client, chat_model):
    def answer(n):
        reply = client.completions.create(model="tiny", prompt="ab" * n, max_tokens=n, seed=n)
        return reply.choices[0].text

    lengths = range(1, 100, 9)
    alone = [chat_model.generate("ab" * n, max_tokens=n, seed=n).text for n in lengths]
    with ThreadPoolExecutor(len(lengths)) as pool:
        assert list(pool.map(answer, lengths)) == alone


def test_what_real_clients_send_is_accepted(client):
    def create(messages, **options):
        return client.chat.completions.create(model="tiny", messages=messages, **options)

    first = create(HELLO, logit_bias={END: 100})
    assert (first.choices[0].message.content, first.choices[0].finish_reason) == ("", "stop")
    parts = [{"type": "text", "text": "Hello"}, {"type": "text", "text": " there"}]
    messages = [{"role": "developer", "content": parts}, first.choices[0].message.model_dump()]
    harmless = {"user": "u", "logprobs": False, "tools": [], "tool_choice": "none", "stop": None}
    reply = create(messages, max_tokens=1, response_format={"type": "text"}, **harmless)
    plain = [{"role": "system", "content": "Hello there"}, {"role": "assistant", "content": ""}]
    assert reply.usage.prompt_tokens == create(plain, max_tokens=1).usage.prompt_tokens


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"tools": [{"type": "function"}]}),
        (CHAT, {"response_format": {"type": "json_object"}}),
        (CHAT, {"logprobs": True}),
        (CHAT, {"unheard": 1}),
        (CHAT, {"temperature": "1"}),
        (CHAT, {"temperature": float("nan")}),
        (CHAT, {"max_tokens": 0}),
        (CHAT, {"stop": [1]}),
        (CHAT, {"messages": []}),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
        (CHAT, {"messages": [{"role": "user", "content": "\ud800"}]}),
        (COMPLETIONS, {"logprobs": 0}),
        (COMPLETIONS, {"echo": True}),
        (COMPLETIONS, {"prompt": []}),
        (COMPLETIONS, {"prompt": [1, 10**30]}),
        (COMPLETIONS, {"prompt": {"a": 1}}),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(address, path, fields):
    body = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    assert refusal(address, path, body | fields) == (400, *fields)


def test_other_mistakes_have_openais_form(address, client):
    assert refusal(address, "/v1/absent") == (404, None)
    assert refusal(address, CHAT) == (405, None)
    for body in (b"{", b"[]", b"\xff", b"[" * 100_000):
        assert refusal(address, CHAT, body) == (400, None)
    assert refusal(address, CHAT, {"messages": [{"role": "end"}]}) == (400, "messages[0].role")
    assert refusal(address, "/v1/embeddings", {"input": "a"}) == (400, "model")
    assert refusal(address, CHAT, b" " * (8 << 20)) == (413, None)
    assert refusal(address, CHAT, (b" " * 65536 for _ in range(128))) == (413, None)
    with pytest.raises(openai.BadRequestError, match="context") as caught:
        client.completions.create(model="tiny", prompt="a" * 70_000, stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_web_pages_cannot_use_a_server_without_a_key(address):
    body = {"prompt": "a"}
    assert refusal(address, "/v1/models", headers={"Host": "page.example"})[0] == 403
    assert refusal(address, COMPLETIONS, body, JSON | {"Origin": "http://page.example"})[0] == 403
    assert refusal(address, COMPLETIONS, body, {"Content-Type": "text/plain"})[0] == 415
    assert ask(address, COMPLETIONS, body, JSON | {"Host": "localhost:1"})[0] == 200


def test_another_address_needs_a_key(chat_folder):
    assert "needs an API key" in command("serve", chat_folder, "--host", "0.0.0.0", status=1)


def test_a_key_is_checked_and_nothing_of_a_request_is_logged(chat_folder):
    log, secret = [], "zebra-crossing"
    with serving(chat_folder, log=log, env=os.environ | {"TENON_API_KEY": "sesame"}) as address:
        assert ask(address, "/health")[0] == 200
        for wrong in ({}, {"Authorization": "Bearer sésame"}, {"Authorization": "Basic sesame"}):
            assert refusal(address, "/metrics", headers=wrong)[0] == 401
        key = {"Authorization": "Bearer sesame"}
        assert ask(address, f"{COMPLETIONS}?{secret}", {"prompt": secret}, key)[0] == 200
        assert ask(address, CHAT, {"messages": secret}, key)[0] == 400
        assert ask(address, f"/{secret}", secret, key)[0] == 404
        assert secret not in ask(address, "/metrics", headers=key)[1]
    assert secret not in log[0] and "sesame" not in log[0] and "Traceback" not in log[0]


def test_a_fault_is_logged_without_its_message(caplog):
    sent = []

    async def fail(scope, receive, send):
        raise KeyError(scope["prompt"])

    async def record(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "prompt": "zebra"}
    asyncio.run(Guard(fail, None, lambda *_: None)(scope, None, record))
    assert sent[0]["status"] == 500 and json.loads(sent[1]["body"])["error"]["message"]
    assert "KeyError" in caplog.text and "zebra" not in caplog.text


def test_a_full_queue_refuses_and_a_dropped_client_frees_its_place(chat_folder):
    log = []
    with serving(chat_folder, "--max-running", 1, "--max-waiting", 1, log=log) as address:
        for stream in (False, True):
            running = send(address, COMPLETIONS, ENDLESS | {"stream": stream})
            wait_for_queue(address, 1, 0)
            waiting = send(address, COMPLETIONS, ENDLESS | {"stream": stream})
            wait_for_queue(address, 1, 1)
            assert refusal(address, COMPLETIONS, ENDLESS | {"stream": stream})[0] == 429
            waiting.close()
            wait_for_queue(address, 1, 0)
            running.close()
            wait_for_queue(address, 0, 0)
        assert metric(address, "generated_tokens_total") < ENDLESS["max_tokens"]
        assert metric(address, "cache_pages_used") == 0
    assert "Traceback" not in log[0]
