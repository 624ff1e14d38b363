"""A project's torch index is only a preference, and its other indexes bind as they are."""

import pytest

from studio_installer.model.inputs import Inputs
from studio_installer.model.sources import NamedSource, SourceOptions
from studio_installer.project.torch_indexes import with_torch_indexes_as_preferences

VENDOR, MIRROR = "https://download.pytorch.org/whl/cu128", "https://mirror.example/cu126"
HOUSE = "https://house.example/simple"


def bound(name, url):
    return NamedSource("bound-index", url, packages=(name,))


CASES = {
    # The source, and then: the roles that are left, the variant, and what the vendor serves.
    "torch from its vendor": (bound("torch", VENDOR), [], "cu128", ()),
    "the vendor's index for all": (NamedSource("first", VENDOR), [], "cu128", ()),
    "a companion from the vendor": (bound("torchvision", VENDOR), [], "", ()),
    "another package from the vendor": (bound("kernels", VENDOR), [], "", ("kernels",)),
    "torch from a mirror": (bound("torch", MIRROR), ["torch"], "cu126", ()),
    "torch from a private index": (bound("torch", HOUSE), ["torch"], "", ()),
    "a private package": (bound("acme", HOUSE), ["bound-index"], "", ()),
    "one whose index is named for CUDA": (bound("acme", MIRROR), ["bound-index"], "", ()),
    "a private index for all": (NamedSource("first", HOUSE), ["first"], "", ()),
    "an extra index": (NamedSource("extra", VENDOR), ["extra"], "", ()),
}


@pytest.mark.parametrize(("source", "roles", "variant", "from_vendor"), CASES.values(), ids=CASES)
def test_what_becomes_of_a_source(tables, source, roles, variant, from_vendor):
    inputs = with_torch_indexes_as_preferences(Inputs(sources=SourceOptions((source,))), tables)
    assert [each[:2] for each in inputs.sources.named] == [(role, source.url) for role in roles]
    assert (inputs.preferred_variant, inputs.sources.from_vendor) == (variant, from_vendor)


def test_the_label_of_a_pin_beats_the_index(tables):
    inputs = Inputs(sources=SourceOptions((bound("torch", VENDOR),)), preferred_variant="cu130")
    assert with_torch_indexes_as_preferences(inputs, tables).preferred_variant == "cu130"
