"""Describes a model from its header, for the library and for a sweep's estimate. It may use the network."""

from ...core.hub import library
from ...core.hub.listing import ModelListing
from ...core.hub.references import last_part
from ...core.system.errors import UserError


def describe(reference: str) -> ModelListing:
    """A model that cannot be read is listed too, with the reason."""
    try:
        return library.describe(reference)
    except UserError as error:
        return ModelListing(reference, last_part(reference), "", problem=str(error))
