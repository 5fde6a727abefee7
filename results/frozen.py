"""The base of everything that the manifest holds."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """A value that cannot be changed and has no fields but those declared. NaN is stored as `NaN`."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")
