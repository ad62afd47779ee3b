"""The base of all checked records."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An unchanging record that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
