"""The engine's sampling, text and life cycle. tests/generation/ has its scheduler and its pages."""

import asyncio
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import tenon
from helpers import model_from, python, random
from tenon import _core
from text_models import write_decoder


def chain(table, context=4096):
    """A model whose logits are the row of `table` for the last token."""
    model = model_from(
        f"""
        chain (int64[rows] tokens, int64[rows] sequences, int64[rows] positions,
               int64[picks] wanted, int64[lines, columns] "pages.0", float[pages, 64] "cache.0.k")
            => (float[picks, {table.shape[1]}] logits, float[pages, 64] kept) {{
            last = Gather(tokens, wanted)
            count = Constant<value_int = {len(table)}>()
            row = Mod(last, count)
            logits = Gather(table, row)
            kept = Identity("cache.0.k")
        }}""",
        table=table.astype(np.float32),
    )
    model.metadata_props.add(key="language.context", value=str(context))
    return tenon.compile(model, alias={"kept": "cache.0.k"}, threads=1)


def filled(options, settings):
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def engine_of(model, pieces=(), ends=(), **settings):
    return _core.Engine(model._model, pieces, ends, filled(_core.EngineOptions(), settings))


def submit(engine, prompt=(0,), **settings):
    return engine.submit(prompt, filled(_core.GenerationOptions(), settings))


def tokens(engine, prompt=(0,), **settings):
    return [event.token for event in submit(engine, prompt, **settings).wait_for_all()]


@pytest.fixture(scope="module")
def counter():
    """Each token is followed by the next."""
    return chain(np.roll(np.eye(64), 1, 1), context=10**8)


def spoken(counter, pieces, ends=(), **settings):
    engine = engine_of(counter, [b"", *pieces], ends)
    return submit(engine, temperature=0, max_tokens=len(pieces), **settings).wait_for_all()


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0):
    weights = np.exp((logits.astype(float) - logits.max()) / temperature)
    order = np.argsort(-logits)
    weights[order[top_k or len(order) :]] = 0
    before = np.cumsum(weights[order]) - weights[order]
    weights[order[1:][before[1:] >= top_p * weights.sum()]] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.4},
        {"temperature": 1e-300},
        {"temperature": 1e300},
        {"top_k": 1},
        {"top_k": 4, "temperature": 3},
        {"top_k": 90},
        {"top_k": 10**6},
        {"top_p": 0},
        {"top_p": 0.2, "temperature": 2},
        {"top_p": 0.9},
        {"top_k": 30, "top_p": 0.7, "temperature": 1.5},
    ],
    ids=str,
)
def test_tokens_follow_the_distribution(settings):
    logits, count = 2 * random(331), 20_000
    logits[[7, *range(64, 128)]] = -np.inf
    engine = engine_of(chain(logits[None], context=count + 1))
    seen = np.bincount(tokens(engine, seed=1, **settings), minlength=len(logits))
    expected = count * probabilities(logits, **settings)
    assert seen.sum() == count
    assert not seen[expected == 0].any()
    assert (abs(seen - expected) <= 4 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize(
    ("presence", "frequency", "repetition"), [(0.7, 0, 1), (0, 0.3, 1), (0, 0, 3), (-0.2, 0.5, 1.4)]
)
def test_penalties_and_bias_agree_with_numpy(presence, frequency, repetition):
    table, text, bias = random(20, 20) - 1, [3, 1, 4, 1, 5], {2: 0.5, 6: -100}
    got = tokens(
        engine_of(chain(table)),
        text,
        max_tokens=60,
        temperature=0,
        presence_penalty=presence,
        frequency_penalty=frequency,
        repetition_penalty=repetition,
        logit_bias=bias,
    )
    for _ in range(60):
        logits = table[text[-1]].astype(float)
        logits[text] *= np.where(logits[text] > 0, 1 / repetition, repetition)
        counts = np.bincount(np.array(text[5:], int), minlength=20)
        logits -= presence * (counts > 0) + frequency * counts
        logits[list(bias)] += list(bias.values())
        text.append(int(logits.argmax()))
    assert got == text[5:]


def test_only_a_seed_repeats_an_answer(counter):
    engine = engine_of(counter)
    answers = [tuple(tokens(engine, max_tokens=20, seed=seed)) for seed in [-1, -1, 2, None, None]]
    assert answers[0] == answers[1]
    assert len(set(answers)) == 4


def test_bytes_are_decoded_as_python_does(counter):
    rng = np.random.default_rng(0)
    edges = b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xe1\xed\xf0\xf1\xf4\xf5"
    for _ in range(200):
        pieces = [bytes(rng.choice(list(edges), rng.integers(4)).tolist()) for _ in range(30)]
        texts = [event.text for event in spoken(counter, pieces)]
        assert len(texts) == len(pieces)
        assert "".join(texts) == b"".join(pieces).decode(errors="replace")


def test_text_ends_before_the_first_stop_string_and_is_held_no_longer_than_needed(counter):
    rng = np.random.default_rng(0)

    def word(least, most):
        return "".join(rng.choice(list("aaé"), rng.integers(least, most)))

    for _ in range(200):
        words, stop = [word(0, 4) for _ in range(8)], [word(2, 8) for _ in range(2)]
        events = spoken(counter, [w.encode() for w in words], stop=stop)
        whole = shown = ""
        for event, new in zip(events, words, strict=False):
            whole, shown = whole + new, shown + event.text
            found = [whole.find(s) for s in stop if s in whole]
            open_ends = [i for i in range(len(whole)) for s in stop if s.startswith(whole[i:])]
            assert (event.finish == "stop") == bool(found)
            ends = found or ([] if event.finish else open_ends)
            assert shown == whole[: min(ends, default=None)]


def test_an_end_token_has_no_text_and_gives_up_what_was_held(counter):
    pieces = [b" a", b" b", b"<end>", b"c"]
    events = spoken(counter, pieces, [3], stop=["bc"], drop_leading_space=True)
    assert [(e.token, e.text, e.finish) for e in events] == [
        (1, "a", None),
        (2, " ", None),
        (3, "b", "stop"),
    ]
    events = spoken(counter, pieces, [3], ignore_eos=True)
    assert "".join(event.text for event in events) == " a b<end>c"
    assert (events[-1].finish, events[-1].generated_tokens) == ("length", 4)


@pytest.mark.parametrize("window", [None, 70])
def test_a_real_decoder_answers_the_same_alone_and_in_a_small_shared_cache(tmp_path, window):
    file = write_decoder(tmp_path / "model", {}, context=512) / "config.json"
    mistral = {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    sizes = {"num_key_value_heads": 2, "sliding_window": window}
    file.write_text(json.dumps(json.loads(file.read_text()) | mistral | sizes))
    model = tenon.compile(file.parent, threads=2)
    rng = np.random.default_rng(0)
    text = rng.integers(256, size=300).tolist()
    prompts = [[*text[: rng.integers(300)], i] for i in range(24)]
    alone = engine_of(model, reuse_prefixes=False)
    expected = [tokens(alone, prompt, max_tokens=80, seed=0) for prompt in prompts]

    page_bytes = 2 * 64 * 32 * 2
    engine = engine_of(model, cache_bytes=14 * page_bytes, step_rows=90, shared_step_rows=37)
    requests = [submit(engine, prompt, max_tokens=80, seed=0) for prompt in prompts]
    assert [[event.token for event in request.wait_for_all()] for request in requests] == expected
    statistics = engine.statistics()
    assert (statistics["pages"], statistics["used_pages"]) == (14, 0)
    assert statistics["reused_tokens"] > 0


def test_logits_come_for_every_position():
    table, prompt = random(9, 9), np.random.default_rng(0).integers(9, size=300).tolist()
    np.testing.assert_array_equal(engine_of(chain(table, 300)).logits(prompt), table[prompt])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 0),
        ("temperature", -1),
        ("temperature", np.nan),
        ("top_k", -1),
        ("top_p", 1.1),
        ("presence_penalty", np.inf),
        ("frequency_penalty", np.nan),
        ("repetition_penalty", 0),
        ("logit_bias", {64: 1}),
        ("logit_bias", {0: np.nan}),
        ("stop", [""]),
        ("prompt", []),
        ("prompt", [-1]),
    ],
)
def test_a_bad_request_is_refused_by_name(counter, name, value):
    with pytest.raises(tenon.Error, match=name):
        submit(engine_of(counter), **{name: value})


@pytest.mark.parametrize("value", [-1, -(2**63)])
@pytest.mark.parametrize("name", [n for n in dir(_core.EngineOptions) if n[0] not in "_r"])
def test_a_bad_limit_is_refused_by_name(counter, name, value):
    with pytest.raises(tenon.Error, match=name):
        engine_of(counter, **{name: value})


def test_limits_have_errors_of_their_own(counter):
    engine = engine_of(counter, max_running=1, max_waiting=0)
    running = submit(engine)
    with pytest.raises(_core.QueueFull):
        submit(engine)
    running.cancel()
    assert running.wait_for_all()[-1].finish == "cancelled"
    with pytest.raises(_core.RequestTooLong, match="context of 10"):
        submit(engine_of(counter, context=10), [0] * 10)
    assert len(tokens(engine_of(counter, context=10, cache_bytes=2**63 - 1), max_tokens=2**62)) == 9


def test_another_kind_of_model_is_refused():
    model = tenon.compile(model_from("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    with pytest.raises(tenon.Error, match="not a language model"):
        engine_of(model)


def test_an_event_loop_awaits_many_requests_without_threads(counter):
    engine = engine_of(counter)

    async def answer(start):
        request, events, ready = (
            submit(engine, [start], temperature=0, max_tokens=9),
            [],
            asyncio.Event(),
        )
        asyncio.get_running_loop().add_reader(request, ready.set)
        while not events or not events[-1].finish:
            await ready.wait()
            ready.clear()
            events += request.take()
        asyncio.get_running_loop().remove_reader(request)
        return [event.token for event in events], threading.active_count()

    async def all_answers():
        return await asyncio.gather(*map(answer, range(50)))

    threads = threading.active_count()
    assert asyncio.run(all_answers()) == [(list(range(i + 1, i + 10)), threads) for i in range(50)]


def test_the_thread_ends_with_the_last_of_an_engine_and_its_requests(counter):
    before = set(Path("/proc/self/task").iterdir())
    request = submit(engine_of(counter))
    (thread,) = set(Path("/proc/self/task").iterdir()) - before
    assert request.wait()[0].finish is None
    del request
    for _ in range(1000):  # the kernel lists a thread for a moment after it is joined
        threading.Event().wait(0.001 * thread.exists())
    assert not thread.exists()


def run_with_engine(counter, tmp_path, script):
    counter.save(tmp_path / "model.tenon")
    start = """
        import os, signal, sys, threading, tenon
        from tenon import _core
        model = tenon.load(sys.argv[1])._model
        engine = _core.Engine(model, [], [], _core.EngineOptions())
        request = engine.submit([0], _core.GenerationOptions())
        request.wait()"""
    return python(start + script, tmp_path / "model.tenon").strip()


def test_a_wait_hears_ctrl_c(counter, tmp_path):
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            request.wait_for_all()
        except KeyboardInterrupt:
            print(engine.statistics()["running"])"""
    assert run_with_engine(counter, tmp_path, script) == "1"


def test_the_interpreter_ends_with_requests_in_flight(counter, tmp_path):
    script = """
        threading.Thread(target=request.wait_for_all, daemon=True).start()
        print("ending")"""
    assert run_with_engine(counter, tmp_path, script) == "ending"


def test_a_child_of_fork_is_told_to_make_its_own_engine(counter, tmp_path):
    script = """
        if os.fork() == 0:
            for call in [request.wait, engine.statistics, lambda: engine.logits([0])]:
                try:
                    call()
                except tenon.Error as error:
                    print("before the fork" in str(error), end=" ")
            del request, engine, call
            print(_core.Engine(model, [], [], _core.EngineOptions()).logits([0]).argmax(), end=" ")
        else:
            print(os.wait()[1], request.wait()[-1].finish)"""
    assert run_with_engine(counter, tmp_path, script) == "True True True 1 0 None"
