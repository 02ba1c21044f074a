import json

import numpy as np
import pytest
import torch

from crrn_cli.errors import CrrnError, reading, system_errors


def test_a_parsers_error_of_any_type_names_the_file():
    for parse in (lambda: json.loads("{"), lambda: json.loads(None), lambda: {}["shapes"]):
        with pytest.raises(CrrnError, match=r"a\.json: cannot be read"), reading("a.json", "JSON", untyped=False):
            parse()


@pytest.mark.parametrize("bug", [NameError, AssertionError, TypeError, AttributeError])
def test_a_bug_is_not_called_damage(bug):
    with pytest.raises(bug), reading("a.json", "JSON", untyped=False):
        raise bug


def test_in_an_untyped_document_a_wrong_type_is_damage():
    with pytest.raises(CrrnError, match=r"a\.json"), reading("a.json", "JSON", untyped=True):
        json.loads("[]").get("shapes")


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("guard", [system_errors, lambda: reading("checkpoint", "a checkpoint", "Remove it.")])
def test_a_lack_of_memory_is_called_that(library, guard):
    with pytest.raises(CrrnError, match="too little memory") as caught, guard():
        library.empty(2**56)
    assert "Remove" not in str(caught.value)
