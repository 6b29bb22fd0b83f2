"""The adapter for Basler USB cameras and pylon's emulator, through pypylon. It never searches the network."""

import importlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from flatview.camera.base import CameraLostError, IncompleteFrameError
from flatview.camera.genicam.device import (
    NODE_KINDS,
    UNPLUGGED_MESSAGE,
    DeviceInfo,
    GrabResult,
    Node,
    NodeValue,
    SdkUnavailableError,
    translate_sdk_errors,
)
from flatview.io.images import read_image
from flatview.utils.errors import CameraError, format_error, prefix_errors
from flatview.utils.files import list_files

EMULATOR_IMAGES_VARIABLE = "FLATVIEW_EMULATOR_IMAGES"
_USB_CLASS, _EMULATOR_CLASS = "BaslerUsb", "BaslerCamEmu"
_DEFAULT_EMULATOR_SHAPE = (1024, 1280)
_INVALID_BLOCK_ID = 2**64 - 1


def import_pypylon() -> tuple[Any, Any]:
    """Return pypylon's `pylon` and `genicam` modules."""
    try:
        return importlib.import_module("pypylon.pylon"), importlib.import_module("pypylon.genicam")
    except ImportError as error:
        remedy = "in the flatview directory, run pip install '.[basler]'"
        raise SdkUnavailableError(f"Basler cameras need pypylon ({format_error(error)})", remedy) from None


class BaslerDevice:
    """With `PYLON_CAMEMU=1` the emulator is listed, and streams the PNGs in `$FLATVIEW_EMULATOR_IMAGES`."""

    def __init__(self) -> None:
        self._pylon: Any = None
        self._genicam: Any = None
        self._camera: Any = None
        self._transport_layers: list[Any] = []
        self._devices_by_serial: dict[str, tuple[Any, Any]] = {}

    def translate_error(self, error: Exception) -> CameraError | None:
        if self._genicam is None or not isinstance(error, self._genicam.GenericException):
            return None
        if self._camera is not None and self._camera.IsCameraDeviceRemoved():
            return CameraLostError(UNPLUGGED_MESSAGE)
        return CameraError(f"pylon: {' '.join(str(error).split())}")

    @translate_sdk_errors
    def enumerate_devices(self) -> list[DeviceInfo]:
        self.close()
        self._pylon, self._genicam = import_pypylon()
        layers = map(self._pylon.TlFactory.GetInstance().CreateTl, (_USB_CLASS, _EMULATOR_CLASS))
        self._transport_layers = [layer for layer in layers if layer is not None]  # a host may lack USB
        self._devices_by_serial = {
            info.GetSerialNumber(): (layer, info)
            for layer in self._transport_layers
            for info in layer.EnumerateDevices()
        }
        return [_convert_device_info(info) for _, info in self._devices_by_serial.values()]

    @translate_sdk_errors
    def connect(self, serial: str) -> None:
        layer, info = self._devices_by_serial[serial]
        self._camera = self._pylon.InstantCamera(layer.CreateDevice(info))
        self._camera.Open()
        directory = os.environ.get(EMULATOR_IMAGES_VARIABLE)
        if directory and info.GetDeviceClass() == _EMULATOR_CLASS:
            self.set_value("TestImageSelector", "Off")
            self.set_value("ImageFileMode", "On")
            self.set_value("ImageFilename", directory)

    def _get_node(self, name: str) -> Any:
        return self._camera.GetNodeMap().GetNode(name)

    def _has_access(self, name: str, predicate: Any) -> bool:
        try:
            return bool(predicate(self._get_node(name)))
        except self._genicam.LogicalErrorException:  # raised by some versions for a missing node
            return False

    @translate_sdk_errors
    def is_readable(self, name: str) -> bool:
        return self._has_access(name, self._genicam.IsReadable)

    @translate_sdk_errors
    def is_writable(self, name: str) -> bool:
        return self._has_access(name, self._genicam.IsWritable)

    @translate_sdk_errors
    def get_value(self, name: str) -> Any:
        return self._get_node(name).GetValue()

    @translate_sdk_errors
    def set_value(self, name: str, value: NodeValue) -> None:
        self._get_node(name).SetValue(int(value) if type(self.get_value(name)) is int else value)

    @translate_sdk_errors
    def get_range(self, name: str) -> tuple[float, float]:
        return self._get_node(name).GetMin(), self._get_node(name).GetMax()

    @translate_sdk_errors
    def list_entries(self, name: str) -> list[str]:
        return list(self._get_node(name).GetSymbolics())

    @translate_sdk_errors
    def execute_command(self, name: str) -> None:
        self._get_node(name).Execute()

    @translate_sdk_errors
    def list_nodes(self) -> list[Node]:
        return list(self._walk_category("Root"))

    def _walk_category(self, category: str) -> Iterator[Node]:
        kinds = {getattr(self._genicam, f"intfI{kind}"): kind for kind in (*NODE_KINDS, "Category")}
        for feature in filter(self._genicam.IsImplemented, self._get_node(category).GetFeatures()):
            node = feature.GetNode()
            if (kind := kinds.get(node.GetPrincipalInterfaceType())) == "Category":
                yield from self._walk_category(node.GetName())
            elif kind:
                yield Node(node.GetName(), kind, category, node.GetToolTip())

    @translate_sdk_errors
    def get_unit(self, name: str) -> str:
        return self._get_node(name).GetUnit()

    @translate_sdk_errors
    def stop_stream(self) -> None:
        self._camera.StopGrabbing()

    @translate_sdk_errors
    def start_stream(self, buffer_count: int) -> None:
        self._camera.MaxNumBuffer.SetValue(buffer_count)
        self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    @translate_sdk_errors
    def grab_frame(self, timeout: float, chunk_names: tuple[str, ...]) -> GrabResult | None:
        if self._camera.IsCameraDeviceRemoved() or not self._camera.IsGrabbing():
            raise CameraLostError(UNPLUGGED_MESSAGE)
        result = self._camera.RetrieveResult(round(timeout * 1000), self._pylon.TimeoutHandling_Return)
        if not result.IsValid():
            return None
        try:
            if not result.GrabSucceeded():
                raise IncompleteFrameError(f"a frame arrived incomplete ({result.GetErrorDescription()})")
            block_id, chunk_values = result.GetBlockID(), self._read_chunks(result, chunk_names)
            frame_id = result.GetImageNumber() if block_id == _INVALID_BLOCK_ID else block_id
            return GrabResult(result.GetArray(), frame_id, result.GetTimeStamp(), chunk_values)
        finally:
            result.Release()

    def _read_chunks(self, result: Any, chunk_names: tuple[str, ...]) -> dict[str, float]:
        try:
            return {name: result.GetChunkNode(f"Chunk{name}").GetValue() for name in chunk_names}
        except self._genicam.GenericException:
            return {}  # the pixels are still valid

    def close(self) -> None:
        if self._camera is not None:
            with suppress(self._genicam.GenericException):
                self._camera.DestroyDevice()  # also stops and closes the camera
        self._camera, self._devices_by_serial = None, {}
        while self._transport_layers:
            self._pylon.TlFactory.GetInstance().ReleaseTl(self._transport_layers.pop())


def _convert_device_info(info: Any) -> DeviceInfo:
    is_emulated = info.GetDeviceClass() == _EMULATOR_CLASS
    shape = _get_emulator_shape() if is_emulated else None
    return DeviceInfo(f"Basler {info.GetModelName()}", info.GetSerialNumber(), is_emulated, shape)


def _get_emulator_shape() -> tuple[int, int]:
    """Return the shape of the emulator's images, so that it does not resample them."""
    if not (directory := os.environ.get(EMULATOR_IMAGES_VARIABLE)):
        return _DEFAULT_EMULATOR_SHAPE
    with prefix_errors(f"{EMULATOR_IMAGES_VARIABLE}={directory}"):
        paths = list_files(Path(directory), (".png",)) if Path(directory).is_dir() else []
        if not paths:
            raise CameraError("is not a directory of PNG files")
        height, width = read_image(paths[0]).shape[:2]
    return height, width
