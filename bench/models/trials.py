"""What each real model is asked to do. A trial does the same with either engine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenon
from decoding import CHAT, compile_decoder, greedy_tokens
from facts import cache_copies, missed_fusions, repeated_weights
from places import export_folder, packaged
from samples import Array, log_mel, picture, speech, voice_inputs, voice_path

Arrays = dict[str, Array]
Run = Callable[[Arrays], Arrays]
Job = Callable[[], list[Array]]

MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64


@dataclass
class Trial:
    ours: Job
    theirs: Job
    # For a quantised or f16 model, the f32 model's results.
    truth: list[Array] | None = None
    # Puts the results into words, where they have any.
    describe: Callable[[list[Array]], str] = lambda _: ""
    # Where the compiled model's report is not as it should be.
    faults: list[str] = field(default_factory=list)


def peer_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def peer(path: Path, threads: int) -> Run:
    session = peer_session(path, threads)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def both(threads: int, path: Path, work: Callable[[Run], list[Array]]) -> Trial:
    ours, theirs = tenon.compile(path, threads=threads).run, peer(path, threads)
    return Trial(lambda: work(ours), lambda: work(theirs))


def plain(threads: int, path: Path, *input_sets: Arrays) -> Trial:
    return both(threads, path, lambda run: [y for x in input_sets for y in run(x).values()])


def tokenizer_of(repository: str) -> Any:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()


def empty_cache(path: Path) -> Arrays:
    return {
        info.name: np.zeros([size if type(size) is int else 0 for size in info.shape], np.float32)
        for info in peer_session(path, 1).get_inputs()
        if info.name.startswith("past")
    }


def next_cache(outputs: Arrays) -> Arrays:
    present = {name: array for name, array in outputs.items() if name.startswith("present")}
    return {name.replace("present", "past_key_values"): array for name, array in present.items()}


def language_model(threads: int, name: str, repository: str, prompt: str, **fusions: int) -> Trial:
    path = export_folder(name) / "model.onnx"
    tokenizer = tokenizer_of(repository)
    ids = tokenizer.encode(prompt).ids
    model, run, empty = compile_decoder(path, threads), peer(path, threads), empty_cache(path)

    def theirs() -> list[Array]:
        tokens: list[int] = []
        cache = empty
        while len(tokens) < TOKENS:
            outputs = run({"input_ids": np.array([tokens[-1:] or ids]), **cache})
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            cache = next_cache(outputs)
        return [np.array(tokens)]

    return Trial(
        lambda: [np.array(list(islice(greedy_tokens(model, ids), TOKENS)))],
        theirs,
        describe=lambda results: tokenizer.decode(results[0].tolist()),
        faults=cache_copies(model) + missed_fusions(model, **fusions),
    )


def gpt2(threads: int) -> Trial:
    fusions = {"attention": 12, "layer_norm": 25, "gelu_tanh": 12}
    prompt = "The history of joinery"
    return language_model(threads, "gpt2", "openai-community/gpt2", prompt, **fusions)


def smollm2(threads: int) -> Trial:
    fusions = {"attention": 30, "rms_norm": 61, "rotary_embedding": 60, "silu": 30}
    repository, prompt = "HuggingFaceTB/SmolLM2-135M-Instruct", CHAT.format("What is a compiler?")
    return language_model(threads, "smollm2", repository, prompt, **fusions)


def encoder_decoder(
    threads: int, name: str, tokenizer: Any, source: Array, start: list[int], **fusions: int
) -> Trial:
    """`fusions` are those of the decoder's two branches together."""
    folder = export_folder(name)
    empty = empty_cache(folder / "decoder.onnx")

    def work(encode: Run, decode: Run) -> list[Array]:
        encoded, cache = encode({"source": source}), empty
        tokens: list[int] = []
        while len(tokens) < 12:
            flag = {"use_cache_branch": np.array([bool(tokens)])}
            outputs = decode(
                {"input_ids": np.array([tokens[-1:] or start])} | encoded | cache | flag
            )
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            cache = next_cache(outputs)
        return [np.array(tokens), outputs["logits"]]

    paths = folder / "encoder.onnx", folder / "decoder.onnx"
    encoder, decoder = (tenon.compile(path, threads=threads) for path in paths)
    peers = [peer(path, threads) for path in paths]
    return Trial(
        lambda: work(encoder.run, decoder.run),
        lambda: work(*peers),
        describe=lambda results: tokenizer.decode(results[0].tolist()),
        faults=missed_fusions(decoder, **fusions) + repeated_weights(decoder, paths[1]),
    )


def t5(threads: int) -> Trial:
    tokenizer = tokenizer_of("google-t5/t5-small")
    text = "translate English to German: The carpenter joined the two boards without a nail."
    ids = np.array([tokenizer.encode(text).ids])
    return encoder_decoder(threads, "t5", tokenizer, ids, [0], attention=24, rms_norm=38)


def whisper_prompt() -> tuple[Any, list[int]]:
    tokenizer = tokenizer_of("openai/whisper-tiny")
    marks = ("startoftranscript", "en", "transcribe", "notimestamps")
    return tokenizer, [tokenizer.token_to_id(f"<|{mark}|>") for mark in marks]


def whisper(threads: int) -> Trial:
    tokenizer, start = whisper_prompt()
    fusions = {"attention": 16, "layer_norm": 26, "gelu": 8}
    return encoder_decoder(threads, "whisper", tokenizer, log_mel(speech()), start, **fusions)


def whisper_graphs(threads: int) -> Trial:
    """One file of two graphs, whose caches are variables."""
    (tokenizer, start), source = whisper_prompt(), {"source": log_mel(speech())}
    paths = {
        name: export_folder("whisper_graphs") / f"{name}.onnx" for name in ("encoder", "decoder")
    }
    model = tenon.compile(paths, state={"present.*": "past_key_values.*"}, threads=threads)
    session = model.session()
    encode, decode = (peer(path, threads) for path in paths.values())
    empty = empty_cache(paths["decoder"])

    def greedy(step: Run) -> list[Array]:
        tokens: list[int] = []
        while len(tokens) < 12:
            logits = step({"input_ids": np.array([tokens[-1:] or start])})["logits"]
            tokens.append(int(logits[0, -1].argmax()))
        return [np.array(tokens), logits]

    def ours() -> list[Array]:
        session.truncate(0)
        session.run(source, graph="encoder")
        return greedy(lambda inputs: session.run(inputs, graph="decoder"))

    def theirs() -> list[Array]:
        cache = empty | next_cache(encode(source))

        def step(inputs: Arrays) -> Arrays:
            outputs = decode(inputs | cache)
            cache.update(next_cache(outputs))
            return outputs

        return greedy(step)

    return Trial(
        ours,
        theirs,
        describe=lambda results: tokenizer.decode(results[0].tolist()),
        faults=[fault for name in model.graphs for fault in cache_copies(model.graph(name))],
    )


def minilm(threads: int, path: Path) -> Trial:
    text = "A tenon is the tongue of wood that fits into a mortise, and holds without any glue."
    ids = np.array([tokenizer_of(MINILM).encode(text, padding=None).ids])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    trial = plain(threads, path, inputs)
    trial.truth = list(peer(minilm_file("model"), threads)(inputs).values())
    return trial


def minilm_file(name: str) -> Path:
    return Path(hf_hub_download(MINILM, f"onnx/{name}.onnx"))


def converted_minilm(form: str) -> Path:
    """ONNX Runtime's own tools make these from the f32 file."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.INFO)  # importing those tools switches it on for everything
    path = export_folder(f"minilm-{form}.onnx")
    if path.exists():
        return path
    if form == "q4":
        quantiser = MatMulNBitsQuantizer(str(minilm_file("model")), block_size=32)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))
    else:
        fused = optimize_model(
            str(minilm_file("model")), num_heads=12, hidden_size=384, opt_level=0
        )
        fused.model.opset_import.add(domain="com.microsoft", version=1)
        fused.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
        fused.save_model_to_file(str(path))
    return path


def silero(threads: int, name: str, rate: int) -> Trial:
    """Streams the speech in chunks of 32 ms, each with 4 ms of the one before."""
    audio = speech()[:: 16000 // rate]
    millisecond = rate // 1000
    chunks = np.lib.stride_tricks.sliding_window_view(audio, 36 * millisecond)[:: 32 * millisecond]

    def work(run: Run) -> list[Array]:
        state, chances = np.zeros((2, 1, 128), np.float32), []
        for chunk in chunks:
            inputs = {"input": chunk[None], "state": state, "sr": np.array(rate)}
            chance, state = run(inputs).values()
            chances.append(chance)
        return [np.array(chances), state]

    return both(threads, packaged(f"silero_vad/data/{name}.onnx"), work)


def ocr(threads: int, name: str, image: Array) -> Trial:
    return plain(
        threads, packaged(f"rapidocr_onnxruntime/models/ch_{name}_infer.onnx"), {"x": image}
    )


def detector(threads: int, path: str) -> Trial:
    images = [{"image": picture("astronaut", *size)} for size in ((320, 320), (256, 416))]
    return plain(threads, export_folder(path), *images)


def wav2vec2(threads: int) -> Trial:
    audio = (speech() - speech().mean()) / speech().std()
    return plain(threads, export_folder("wav2vec2") / "model.onnx", {"audio": audio[None]})


# The box around the scanned page's first line of text.
LINE = (0, 8, 300, 36)
TRIALS: dict[str, Callable[[int], Trial]] = {
    "minilm-int8": lambda n: minilm(n, minilm_file("model_quantized")),
    "minilm-f16": lambda n: minilm(n, converted_minilm("f16")),
    "minilm-q4": lambda n: minilm(n, converted_minilm("q4")),
    "silero": lambda n: silero(n, "silero_vad", 16000),
    "silero-8k": lambda n: silero(n, "silero_vad", 8000),
    "silero-op15": lambda n: silero(n, "silero_vad_16k_op15", 16000),
    "ocr-detect": lambda n: ocr(n, "PP-OCRv4_det", picture("page", 384, 768)),
    "ocr-orient": lambda n: ocr(n, "ppocr_mobile_v2.0_cls", picture("page", 48, 192, LINE)),
    "ocr-read": lambda n: ocr(n, "PP-OCRv4_rec", picture("page", 48, 480, LINE)),
    "piper": lambda n: plain(n, voice_path(), voice_inputs()),
    "gpt2": gpt2,
    "smollm2": smollm2,
    "t5": t5,
    "whisper": whisper,
    "whisper_graphs": whisper_graphs,
    "wav2vec2": wav2vec2,
    "detr": lambda n: detector(n, "detr/model.onnx"),
    "yolo": lambda n: detector(n, "yolo/model.onnx"),
    "yolo-nms": lambda n: detector(n, "yolo/nms.onnx"),
}
