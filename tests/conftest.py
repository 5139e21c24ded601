import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import pytest

from tests import real_models
from tests.support import unavailable


def real_model_fixture(name):
    @pytest.fixture(name=name, scope="session")
    def fixture():
        """The model's path, and inputs for it."""
        try:
            return real_models.MODELS[name]()
        except (real_models.Unavailable, ModuleNotFoundError) as error:
            unavailable(str(error))

    return fixture


minilm = real_model_fixture("minilm")
minilm_int8 = real_model_fixture("minilm_int8")
piper = real_model_fixture("piper")
kokoro = real_model_fixture("kokoro")
resnet50 = real_model_fixture("resnet50")
distilgpt2 = real_model_fixture("distilgpt2")
