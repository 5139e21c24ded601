import pytest

import onnxdbg
from tests.faults import planted

FAULTS = planted.FAULTS["minilm"][:5]


@pytest.fixture(scope="module")
def healthy(minilm):
    return planted.run_real_model(*minilm)


@pytest.fixture(scope="module", params=FAULTS, ids=lambda fault: fault[0].__name__)
def faulty(healthy, request):
    return planted.Faulty(healthy, *request.param)


@pytest.mark.parametrize("form", ["full", "sparse", "float16"])
def test_a_healthy_dump_has_no_finding(healthy, form, tmp_path):
    report = onnxdbg.compare(healthy.model, healthy.inputs, against=healthy.dump(form, tmp_path))
    assert report.ok, report


@pytest.mark.parametrize("form", ["full", "sparse"])
def test_a_planted_fault_is_found_alone(faulty, form, tmp_path):
    assert faulty.visibility > planted.PLAIN
    report = onnxdbg.compare(faulty.model, faulty.inputs, against=faulty.dump(form, tmp_path))
    assert faulty.found_alone(report), report


def test_a_fault_of_one_ulp_is_not_visible(healthy):
    def one_ulp(y, node, run):
        y[...] = planted.one_ulp_off(y, seed=99)

    assert planted.Faulty(healthy, one_ulp, FAULTS[0][1]).visibility <= planted.ROUNDING
