import pytest


@pytest.fixture(autouse=True, scope="session")
def spare_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
