"""Defines the types of the settings. Each converts a config's text: "2m" becomes 120 seconds."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gpt_cli.config.encodings import portable_name

SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


def as_list(value: Any) -> Any:
    """Turns None into an empty list and a string into a list of one. Other values are kept."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


def without_subject(message: str) -> str:
    """Shortens pydantic's "Input should be..." to "should be...", which can follow a name."""
    return message.removeprefix("Value error, ").removeprefix("Input ")


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", value):
        return float(value)  # This lets 1e4 be given where a whole number is expected.
    return value


def _parse_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _parse_number(value)
    part = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?) *"
    text = value.strip().lower()
    if re.fullmatch(r"[\d.]+", text):  # A number without a unit is in seconds.
        text += "s"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("should be a duration such as 90s, 10m or 1h30m")
    return sum(float(amount) * SECONDS_IN[unit[0]] for amount, unit in re.findall(part, text))


def _int_to_name(value: Any) -> Any:
    """Converts an integer to a string, because Python callers may pass `column=2`."""
    return str(value) if type(value) is int else value


def _unwrap_single(value: Any) -> Any:
    """Turns a list of one name into that name, so that the two forms compare as equal."""
    if not isinstance(value, list | tuple):
        return value
    if not value:
        raise ValueError("should be a name or a list of names")
    return value[0] if len(value) == 1 else value


def _parse_boolean(value: Any) -> Any:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    return words.get(value.lower(), value) if isinstance(value, str) else value


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return name


NonNegativeInt = Annotated[int, BeforeValidator(_parse_number), Field(ge=0)]
PositiveInt = Annotated[int, BeforeValidator(_parse_number), Field(ge=1)]
NonNegativeFloat = Annotated[
    float, BeforeValidator(_parse_number), Field(ge=0, allow_inf_nan=False)
]
Fraction = Annotated[NonNegativeFloat, Field(lt=1)]
Duration = Annotated[float, BeforeValidator(_parse_seconds), Field(gt=0, allow_inf_nan=False)]
EncodingName = Annotated[str, AfterValidator(portable_name)]
Name = Annotated[str, BeforeValidator(_int_to_name), Field(pattern=r"\S")]
Names = Annotated[Name | list[Name], BeforeValidator(_unwrap_single)]
DeviceName = Annotated[str, AfterValidator(_check_device)]
Switch = Annotated[Literal["auto", True, False], BeforeValidator(_parse_boolean)]
