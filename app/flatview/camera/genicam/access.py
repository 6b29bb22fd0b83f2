"""The rules for a user's access to nodes: which are protected, and which values are valid."""

import math
import re
from contextlib import suppress

from flatview.camera.genicam.device import Node, NodeValue
from flatview.utils.errors import ParameterError

# A pattern is searched for in the node's name, so that it covers every vendor's variants.
_PROTECTION_REASONS = {
    r"^(Width|Height|Offset[XY]|VideoMode|Region|Scan)|Binning|Decimation|Reverse|Center[XY]|Scaling|ROI"
    r"|Pixel(Format|Coding|Size|Color)|AdcBit|Compression": "calibrations depend on the format",
    r"Gamma|Sharp|Hue|Saturation|LUT|DigitalShift|Balance|Colou?r|LightSource|Defect|Isp[A-Z]|Noise|Contrast"
    r"|Brightness|Shading|TestPattern|TestImage|ImageFile": "the pixels must stay raw and linear",
    r"Auto$|^ExposureMode|^(ExposureTime|Gain|AcquisitionFrameRate).|ExposureCompensation|Sequencer|HDR"
    r"|^Chunk": "each frame must carry its true exposure and gain",
    r"^Trigger(Mode|Source|Selector|Activation|Software)$": "it is set by the trigger controls",
    r"^Acquisition(Mode|Start|Stop|Abort)|^TLParamsLocked|^Transfer": "flatview controls the stream",
    r"^UserSet|^File|Reset$|Firmware|Factory": "the change could not be undone when the camera closes",
}
_BOOLEANS = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}


def get_protection_reason(name: str) -> str:
    """Return why the node `name` must not be written, or "" if it may."""
    reasons = (reason for pattern, reason in _PROTECTION_REASONS.items() if re.search(pattern, name))
    return next(reasons, "")


def parse_node_value(node: Node, value: object) -> NodeValue:
    """Convert `value`, which may be text, to the type of `node`. Raises ParameterError if it is invalid."""
    text = str(value)
    if node.limits:
        minimum, maximum = node.limits
        with suppress(ValueError):
            number = float(text)
            if minimum <= number <= maximum and math.isfinite(number):
                if node.kind == "Float":
                    return number
                if number.is_integer():
                    return int(text) if text.isdigit() else int(number)
        kind = "a number" if node.kind == "Float" else "an integer"
        expected = f"{kind} from {minimum:.10g} to {maximum:.10g}"
    elif node.kind == "String" and value is not None:
        return text
    else:
        choices = _BOOLEANS if node.kind == "Boolean" else {entry.lower(): entry for entry in node.entries}
        if text.lower() in choices:
            return choices[text.lower()]  # type: ignore[return-value]
        expected = {"Boolean": "true or false", "String": "text"}.get(node.kind, " or ".join(node.entries))
    raise ParameterError(f"{node.name} cannot be {value!r}; expected {expected}")
