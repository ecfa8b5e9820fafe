import random
import re

import pytest

from tests.sdk.importers.onnx.node_suite import cases, refusal

REFUSED_PLAIN_OPERATORS = {
    "AveragePool": 1,
    "BitCast": 6,
    "DequantizePacked": 5,
    "TfIdfVectorizer": 7,
    "ai.onnx.ml.ArrayFeatureExtractor": 1,
    "ai.onnx.ml.Binarizer": 1,
    "ai.onnx.ml.TreeEnsemble": 2,
}


def sample(count, seed):
    return random.Random(seed).sample([case for case in cases().values() if case.plain], count)


def attempt(case, **options):
    try:
        return refusal(case, **options)
    except Exception as error:
        error.add_note(f"In {case.name}")
        raise


def test_every_case_gives_its_expected_outputs_or_is_refused_by_name():
    refused = {}
    for case in cases().values():
        if (message := attempt(case, compiled=False)) is not None:
            operator = re.search(r"^  ([\w.]+): .+\n    at \w+", message, re.MULTILINE)[1]
            if case.plain:
                refused[operator] = refused.get(operator, 0) + 1
    assert refused == REFUSED_PLAIN_OPERATORS
    assert sum(case.plain for case in cases().values()) >= 1875


def test_a_sample_of_cases_passes_through_compiled_code():
    for case in sample(16, seed=0):
        message = attempt(case, compiled=True)
        assert message is None or any(name in message for name in REFUSED_PLAIN_OPERATORS)


@pytest.mark.long
def test_a_sample_of_cases_passes_with_every_size_dynamic():
    refusals = [attempt(case, compiled=False, dynamic=True) for case in sample(250, seed=1)]
    assert refusals.count(None) >= 225


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_all_but_a_few_plain_cases_pass_through_compiled_code():
    refused = [case for case in cases().values() if attempt(case, compiled=True) is not None]
    assert sum(case.plain for case in refused) == sum(REFUSED_PLAIN_OPERATORS.values())
