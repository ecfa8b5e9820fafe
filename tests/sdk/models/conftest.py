import shutil

import pytest

from tests.sdk.models.chat import save_decoder


@pytest.fixture(scope="session")
def saved_llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_decoder(folder)


@pytest.fixture
def llama(saved_llama, tmp_path):
    """The folder of a tiny Llama, which a test may change."""
    return shutil.copytree(saved_llama[0], tmp_path / "llama")
