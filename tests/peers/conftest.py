import pytest

from locant.huggingface.run import import_model


@pytest.fixture(scope="session")
def cached():
    """Gives a model's folder in the Hugging Face cache."""
    from huggingface_hub import try_to_load_from_cache

    def find(name):
        if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
            pytest.skip(f"needs {name} in the Hugging Face cache: locant import {name}")
        return weights.removesuffix("model.safetensors")

    return find


@pytest.fixture(scope="session")
def imported(cached, tmp_path_factory):
    """Gives a cached model's folder, and the run that it is imported as."""

    def find(name):
        folder, run = cached(name), tmp_path_factory.mktemp("run")
        import_model(folder, run, {})
        return folder, run

    return find
