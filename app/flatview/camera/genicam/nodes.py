"""Configures a GenICam camera for linear raw output. Node names vary by model, so each is probed."""

import re
from dataclasses import dataclass

from flatview.camera.genicam.device import Device, NodeValue, ignore_rejection
from flatview.optics.bayer import MONOCHROME
from flatview.utils.errors import CameraError

# A pedestal keeps the read noise of dark pixels above zero. The unit is percent on FLIR, counts on Basler.
BLACK_LEVEL = 1.0
_BAYER_ORDERS = {"BG": "BGGR", "GB": "GBRG", "GR": "GRBG", "RG": "RGGB"}
_BYTES_PER_PIXEL_SECOND = 2 * 60 * 1.1  # 16 bits at 60 fps, with 10% protocol overhead
_CHUNK_NAMES = ("ExposureTime", "Gain")
_WHITE_BALANCE_WARNING = (
    "BalanceRatio could not be set to 1, so earlier white-balance gains may still apply; "
    "power-cycle the camera, or reset them in the vendor's viewer"
)

# Order matters: a node may unlock or limit later ones. "|" separates alternative names.
_GEOMETRY_NODES: dict[str, NodeValue] = {
    "AcquisitionMode": "Continuous",
    "TriggerSelector": "FrameStart",
    "TriggerMode": "Off",
    "VideoMode": "Mode0",
    "BinningVertical": 1,
    "BinningHorizontal": 1,
    "DecimationVertical": 1,
    "DecimationHorizontal": 1,
    "ReverseX": False,
    "ReverseY": False,
    "OffsetX": 0,
    "OffsetY": 0,
}
_MANUAL_CONTROL_NODES: dict[str, NodeValue] = {
    "AcquisitionFrameRateEnabled|AcquisitionFrameRateEnable": True,
    "AcquisitionFrameRateAuto": "Off",
    "ExposureMode": "Timed",
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "pgrExposureCompensationAuto": "Off",
    "BalanceWhiteAuto": "Off",
}
_LINEAR_RESPONSE_NODES: dict[str, NodeValue] = {
    "Gamma": 1.0,
    "GammaEnabled|GammaEnable": False,
    "SharpnessEnabled|SharpeningEnable": False,
    "HueEnabled": False,
    "SaturationEnabled|SaturationEnable": False,
    "LUTEnable": False,
    "DigitalShift": 0,
    "LightSourcePreset|BslLightSourcePreset": "Off",
    "pgrDefectPixelCorrectionEnable|DefectCorrectStaticEnable": False,
}
# If one of these exists and rejects its value, no calibration can match the frames.
_REQUIRED_NODES = {"TriggerMode", "ReverseX", "ReverseY", "ExposureAuto", "GainAuto", "BalanceWhiteAuto"}


@dataclass(frozen=True)
class StreamFormat:
    shape: tuple[int, int]
    bayer: str
    bit_depth: int  # of the pixel format, aligned to the least significant bit
    chunk_names: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


class NodeConfigurator:
    """Writes each node, reads it back, and reports which were set, refused or unavailable."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._applied: list[str] = []
        self._refused: list[str] = []
        self._unavailable: list[str] = []

    def configure_stream(self, shape: tuple[int, int] | None, keep_test_pattern: bool) -> StreamFormat:
        """Select the raw format at `shape` (None is the full sensor), and disable all image processing."""
        self._stop_stale_stream()
        self._set_nodes(_GEOMETRY_NODES)
        pixel_format = self._select_pixel_format()
        height, width = shape or (self._get_maximum("Height"), self._get_maximum("Width"))
        self._set_required("Height", height)
        self._set_required("Width", width)
        self._set_nodes(_MANUAL_CONTROL_NODES)
        is_monochrome = pixel_format.startswith("Mono")
        warnings = [] if is_monochrome or self._reset_white_balance() else [_WHITE_BALANCE_WARNING]
        self._set_black_level()
        self._set_nodes(_LINEAR_RESPONSE_NODES)
        if not keep_test_pattern:
            self._set_and_verify("TestPattern|TestImageSelector", "Off")
        self._raise_throughput_limit(height * width)
        chunk_names = self._enable_chunks()
        if self._refused:
            warnings.insert(0, f"Refused: {', '.join(self._refused)}")
        notes = [f"Set: {', '.join(self._applied)}", *warnings]
        if self._unavailable:
            notes.append(f"Skipped, as not offered: {', '.join(self._unavailable)}")
        bayer = MONOCHROME if is_monochrome else _BAYER_ORDERS[self._get_colour_filter() or pixel_format[5:7]]
        bit_depth = int(pixel_format[-2:])
        return StreamFormat((height, width), bayer, bit_depth, chunk_names, tuple(notes), tuple(warnings))

    def _stop_stale_stream(self) -> None:
        """Stop a stream that a killed process may have left running.

        No node reveals one: TLParamsLocked lives in the host's node map, and is 0 in every new process.
        """
        device = self._device
        has_lock_node = device.is_writable("TLParamsLocked")
        with ignore_rejection():
            if has_lock_node and not device.is_writable("AcquisitionStop"):
                device.set_value("TLParamsLocked", 1)  # some node maps enable the command only then
            if device.is_writable("AcquisitionStop"):
                device.execute_command("AcquisitionStop")
        if has_lock_node:
            device.set_value("TLParamsLocked", 0)

    def _raise_throughput_limit(self, pixel_count: int) -> None:
        """Raise the limit only if it would reduce the frame rate, since the host may depend on it."""
        device, name = self._device, "DeviceLinkThroughputLimit"
        if device.is_writable(name) and device.get_value(name) < _BYTES_PER_PIXEL_SECOND * pixel_count:
            self._set_and_verify(name, self._get_maximum(name))

    def _get_maximum(self, name: str) -> int:
        return int(self._device.get_range(name)[1])

    def _get_colour_filter(self) -> str | None:
        name = "PixelColorFilter"
        tile = self._device.get_value(name)[-2:] if self._device.is_readable(name) else None
        return tile if tile in _BAYER_ORDERS else None

    def _select_pixel_format(self) -> str:
        """Select the deepest unpacked raw format. A colour camera's Mono formats are computed luminance."""
        entries, tile = self._device.list_entries("PixelFormat"), self._get_colour_filter()
        # PixelColorFilter alone is insufficient: some colour cameras report None while in a Mono format.
        is_colour = tile or not all(name.startswith("Mono") for name in entries)
        prefix = "Bayer(BG|GB|GR|RG)" if is_colour else "Mono"
        raw_formats = [name for name in entries if re.fullmatch(f"{prefix}(10|12|14|16)", name)]
        if not raw_formats:
            raise CameraError(
                f"the camera offers no {'Bayer' if is_colour else 'Mono'} format of 10 to 16 bits, "
                f"only {', '.join(entries)}; flatview needs the sensor's raw pixels"
            )
        pixel_format = max(raw_formats, key=lambda name: (name[-2:], name[5:7] == (tile or "BG")))
        self._set_required("PixelFormat", pixel_format)
        return pixel_format

    def _reset_white_balance(self) -> bool:
        """Set every white-balance gain to 1, and return whether all were verified."""
        if not self._device.is_writable("BalanceRatioSelector"):
            self._unavailable.append("BalanceRatio")
            return False
        is_reset = True
        for colour in self._device.list_entries("BalanceRatioSelector"):
            self._device.set_value("BalanceRatioSelector", colour)
            is_reset &= self._set_and_verify("BalanceRatio", 1.0, f"BalanceRatio[{colour}]")
        return is_reset

    def _set_black_level(self) -> None:
        device, name = self._device, "BlackLevel"
        minimum = device.get_range(name)[0] if device.is_readable(name) else 0
        self._set_and_verify(name, float(max(BLACK_LEVEL, minimum)), tolerance=0.2)

    def _enable_chunks(self) -> tuple[str, ...]:
        """Enable per-frame exposure and gain metadata, and return the names of the enabled chunks."""
        if not self._set_and_verify("ChunkModeActive", True):
            return ()
        if not self._device.is_writable("ChunkSelector"):  # pylon's emulator cannot stream in chunk mode
            self._applied.pop()
            self._set_and_verify("ChunkModeActive", False)
            return ()
        enabled_names = []
        for name in _CHUNK_NAMES:
            if name in self._device.list_entries("ChunkSelector"):
                self._device.set_value("ChunkSelector", name)
                if self._set_and_verify("ChunkEnable", True, f"ChunkEnable[{name}]"):
                    enabled_names.append(name)
        return tuple(enabled_names)

    def _set_nodes(self, values: dict[str, NodeValue]) -> None:
        for names, value in values.items():
            if names in _REQUIRED_NODES and self._device.is_readable(names):
                self._set_required(names, value)
            else:
                self._set_and_verify(names, value)

    def _set_required(self, name: str, value: NodeValue) -> None:
        if not self._set_and_verify(name, value):
            raise CameraError(
                f"the camera will not set {name} to {value}; close any other program that uses it, "
                "or unplug it for a moment"
            )

    def _set_and_verify(self, names: str, value: NodeValue, label: str = "", tolerance: float = 0.02) -> bool:
        """Write the first available node of `names`, and return whether it reads back as `value`.

        An unchanged value is written too: on a Flea3, ExposureAuto=Off also unlocks ExposureTime.
        """
        device = self._device
        name = next(filter(device.is_readable, names.split("|")), None)
        if name is None:
            self._unavailable.append(label or names.split("|")[0])
            return False
        with ignore_rejection():
            if device.is_writable(name):
                device.set_value(name, value)
        actual = device.get_value(name)
        is_applied = bool(abs(actual - value) < tolerance if isinstance(value, float) else actual == value)
        actual_text = f"{actual:.4g}" if isinstance(actual, float) else actual
        (self._applied if is_applied else self._refused).append(f"{label or name}={actual_text}")
        return is_applied
