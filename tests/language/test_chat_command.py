"""`tenon chat`, through pipes and on a terminal."""

import os
import pty
import re
import shutil
import signal
import subprocess

from helpers import command
from tenon.language._terminal import printable
from text_models import HELLO, byte_level_tokenizer, text_files, write_decoder


def chat(model, *options, given="", **settings):
    line = ["tenon", "chat", model, "--threads", "1", *map(str, options)]
    return subprocess.run(line, input=given, capture_output=True, text=True, **settings)


def test_each_line_is_a_turn_of_one_conversation(chat_folder, chat_model, tmp_path):
    messages, expected = [{"role": "system", "content": "Be brief"}], ""
    for line in ("Hello", "And then?"):
        messages.append({"role": "user", "content": line})
        answer = chat_model.chat(messages, max_tokens=200).text
        messages.append({"role": "assistant", "content": answer})
        expected += printable(answer) + "\n"
    for name in ("tenon", "json", "numpy", "jinja2"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the current directory was used')")
    options = "--max-tokens", 200, "--system", "Be brief"
    result = chat(chat_folder, *options, given="Hello\n\nAnd then?\n", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, expected), result.stderr


def test_one_message_comes_as_an_argument_or_as_all_the_input(chat_folder, chat_model):
    expected = printable(chat_model.chat(HELLO, max_tokens=8).text) + "\n"
    assert chat(chat_folder, "--max-tokens", 8, "Hello there").stdout == expected
    assert chat(chat_folder, "-", "--max-tokens", 8, given="Hello there\n").stdout == expected


def test_the_models_text_cannot_control_the_terminal(chat_folder):
    assert printable("a\x1b[2J\x9b0m\x07\x08\r\n\té") == "a\\x1b[2J\\x9b0m\\x07\\x08\n\té"
    output = chat(chat_folder, "--temperature", 100, "--seed", 0, "--max-tokens", 300, "a")
    assert "\\x" in output.stdout
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", output.stdout)


def test_a_long_conversation_forgets_its_start(chat_folder):
    lines = "Hello there\n" * 6 + "x" * 200
    result = chat(chat_folder, "--context", 128, "--max-tokens", 4, given=lines)
    assert "messages are forgotten" in result.stderr and result.stdout.count("\n") >= 6
    assert result.returncode == 1 and "and the context is 128" in result.stderr


def test_ctrl_c_stops_only_the_answer(tmp_path):
    files = text_files(byte_level_tokenizer())
    files["tokenizer_config.json"] = files["tokenizer_config.json"].replace("eos_token", "other")
    folder = write_decoder(tmp_path, files, context=1 << 16)  # it has no end token
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["tenon", "chat", folder, "--threads", "1"], **pipes) as process:
        os.write(keyboard, b"Hello\n\x04")  # a message, and then Ctrl-D
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert len(process.stdout.read()) < 1 << 15
    assert process.returncode == 0
    os.close(keyboard)
    os.close(terminal)


def test_mistakes_are_named(tmp_path):
    assert "no such file or folder" in command("chat", tmp_path / "absent", status=1)
    assert "unrecognized arguments: --top" in command("chat", tmp_path, "--top=1", status=2)
    alone = shutil.copy(shutil.which("tenon"), tmp_path)
    result = subprocess.run([alone, "chat", "m"], capture_output=True, text=True)
    assert result.returncode == 1 and "needs Tenon's Python package" in result.stderr


def test_the_script_is_found_beside_the_launcher_of_a_wheel(tmp_path):
    moved = shutil.copy(shutil.which("tenon"), tmp_path)
    link = tmp_path / "link"
    link.symlink_to(shutil.which("tenon"))
    for launcher in (shutil.which("tenon"), link):
        line = [launcher, "chat", tmp_path / "absent"]
        result = subprocess.run(line, executable=moved, capture_output=True, text=True)
        assert "no such file or folder" in result.stderr
