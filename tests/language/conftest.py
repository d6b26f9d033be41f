import pytest

import tenon
from text_models import byte_level_tokenizer, text_files, write_decoder


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    return write_decoder(folder, text_files(byte_level_tokenizer()), context=1 << 16)


@pytest.fixture(scope="session")
def chat_model(chat_folder):
    with tenon.language.load(chat_folder, threads=1) as model:
        yield model
