"""The adapter for Teledyne FLIR cameras, through PySpin. See `firmware_notes/` for the SDK's rules."""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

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
from flatview.utils.errors import CameraError, format_error

logger = logging.getLogger(__name__)

# Error codes are numeric because Spinnaker 3 renamed the constants.
_DISCONNECTED_CODE, _TIMEOUT_CODE = -1002, -1011
_REMEDIES = {
    -1004: "close SpinView or any other program that uses the camera",
    -1005: "close any other program that uses the camera; on Linux, join the group flirimaging",
    -1010: "check the cable, and run flatview doctor",
}


def get_install_instructions() -> str:
    python_version = "{}.{}".format(*sys.version_info)
    instructions = "install Teledyne's Spinnaker SDK, then its spinnaker_python wheel of the same version"
    if python_version in ("3.10", "3.12"):
        return f"{instructions}, for Python {python_version}"
    return f"{instructions}; there are wheels for Python 3.10 and 3.12, but this is {python_version}"


def import_pyspin() -> Any:
    """Return the vendor's module. Raises SdkUnavailableError with the cause and the remedy."""
    try:
        module = importlib.import_module("PySpin")
    except Exception as error:
        raise _translate_import_error(error) from None
    if not hasattr(module, "System"):  # a case-insensitive file system imports `pyspin` as PySpin
        raise _create_wrong_package_error()
    return module


def _create_wrong_package_error() -> SdkUnavailableError:
    return SdkUnavailableError(
        "the pyspin from PyPI is a terminal spinner, not the camera's SDK",
        f"run pip uninstall pyspin, and {get_install_instructions()}",
    )


def _translate_import_error(error: Exception) -> SdkUnavailableError:
    if isinstance(error, ModuleNotFoundError) and error.name == "PySpin":
        if importlib.util.find_spec("pyspin"):
            return _create_wrong_package_error()
        return SdkUnavailableError("PySpin is not installed", get_install_instructions())
    if "numpy" in str(error).lower() or "_ARRAY_API" in str(error):  # NumPy has no error type for this
        requirement = "numpy>=2" if np.__version__.startswith("1.") else "numpy<2"
        return SdkUnavailableError(
            f"this PySpin was built for another NumPy than {np.__version__}",
            f'run pip install "{requirement}" (the wheel for Python 3.10 needs NumPy 1, and 3.12 NumPy 2)',
        )
    return SdkUnavailableError(f"PySpin does not load ({format_error(error)})", get_install_instructions())


class SpinnakerDevice:
    """Holds the only references to the SDK's objects, and releases them in the required order."""

    def __init__(self) -> None:
        self._pyspin: Any = None
        self._system: Any = None
        self._camera_list: Any = None
        self._camera: Any = None
        self._must_restore_gige_enumeration = False

    def translate_error(self, error: Exception) -> CameraError | None:
        if self._pyspin is None or not isinstance(error, self._pyspin.SpinnakerException):
            return None
        if error.errorcode == _DISCONNECTED_CODE or (self._camera is not None and not self._camera.IsValid()):
            return CameraLostError(UNPLUGGED_MESSAGE)
        remedy = _REMEDIES.get(error.errorcode)
        return CameraError(f"{error}; {remedy}" if remedy else str(error))

    @translate_sdk_errors
    def enumerate_devices(self) -> list[DeviceInfo]:
        self.close()
        self._pyspin = import_pyspin()
        self._system = self._pyspin.System.GetInstance()
        self._must_restore_gige_enumeration = self._set_gige_enumeration(False)
        self._camera_list = self._system.GetCameras()
        return [self._read_device_info(index) for index in range(self._camera_list.GetSize())]

    @translate_sdk_errors
    def get_library_version(self) -> str:
        """Return the version of the SDK that the wheel loaded. Requires `enumerate_devices`."""
        version = self._system.GetLibraryVersion()
        return f"{version.major}.{version.minor}.{version.type}.{version.build}"

    def _set_gige_enumeration(self, is_enabled: bool) -> bool:
        """Return whether the setting changed. Spinnaker 4 persists it for all of the user's programs."""
        if not hasattr(self._system, "GetTLNodeMap"):  # absent in older SDKs
            return False
        node = self._pyspin.CBooleanPtr(self._system.GetTLNodeMap().GetNode("EnumerateGEVInterfaces"))
        if not self._pyspin.IsWritable(node) or node.GetValue() == is_enabled:
            return False
        node.SetValue(is_enabled)
        return True

    def _read_device_info(self, index: int) -> DeviceInfo:
        camera = self._camera_list.GetByIndex(index)
        node_map, names = camera.GetTLDeviceNodeMap(), ("DeviceModelName", "DeviceSerialNumber")
        nodes = (self._pyspin.CStringPtr(node_map.GetNode(name)) for name in names)
        model, serial = (node.GetValue() if self._pyspin.IsReadable(node) else "" for node in nodes)
        return DeviceInfo(model, serial)

    @translate_sdk_errors
    def connect(self, serial: str) -> None:
        self._camera = self._camera_list.GetBySerial(serial)
        self._camera.Init()

    def _find_node(self, name: str) -> Any:
        """Return the node cast to its interface type, or None if it is unavailable."""
        is_stream = name.startswith("Stream")
        node = (self._camera.GetTLStreamNodeMap() if is_stream else self._camera.GetNodeMap()).GetNode(name)
        if node is None or not self._pyspin.IsAvailable(node):
            return None
        for interface in NODE_KINDS:
            if node.GetPrincipalInterfaceType() == getattr(self._pyspin, f"intfI{interface}"):
                return getattr(self._pyspin, f"C{interface}Ptr")(node)
        return None

    def _get_node(self, name: str) -> Any:
        if (node := self._find_node(name)) is None:
            raise (CameraError if self._camera.IsValid() else CameraLostError)(f"the camera offers no {name}")
        return node

    @translate_sdk_errors
    def is_readable(self, name: str) -> bool:
        return (node := self._find_node(name)) is not None and self._pyspin.IsReadable(node)

    @translate_sdk_errors
    def is_writable(self, name: str) -> bool:
        return (node := self._find_node(name)) is not None and self._pyspin.IsWritable(node)

    @translate_sdk_errors
    def get_value(self, name: str) -> Any:
        node = self._get_node(name)
        if isinstance(node, self._pyspin.CEnumerationPtr):
            return node.GetCurrentEntry().GetSymbolic()
        return node.GetValue()

    @translate_sdk_errors
    def set_value(self, name: str, value: NodeValue) -> None:
        node = self._get_node(name)
        if isinstance(node, self._pyspin.CIntegerPtr):
            node.SetValue(int(value))
        elif not isinstance(node, self._pyspin.CEnumerationPtr):
            node.SetValue(value)
        elif value in self.list_entries(name):
            node.SetIntValue(node.GetEntryByName(value).GetValue())
        else:
            raise CameraError(f"the camera's {name} has no entry {value}")

    @translate_sdk_errors
    def get_range(self, name: str) -> tuple[float, float]:
        node = self._get_node(name)
        return node.GetMin(), node.GetMax()

    @translate_sdk_errors
    def list_entries(self, name: str) -> list[str]:
        entries = map(self._pyspin.CEnumEntryPtr, self._get_node(name).GetEntries())
        return [entry.GetSymbolic() for entry in entries if self._pyspin.IsAvailable(entry)]

    @translate_sdk_errors
    def execute_command(self, name: str) -> None:
        self._get_node(name).Execute()

    @translate_sdk_errors
    def list_nodes(self) -> list[Node]:
        return self._list_category(self._camera.GetNodeMap().GetNode("Root"))

    def _list_category(self, category: Any) -> list[Node]:
        kinds = {getattr(self._pyspin, f"intfI{kind}"): kind for kind in (*NODE_KINDS, "Category")}
        nodes = []
        for node in filter(self._pyspin.IsImplemented, self._pyspin.CCategoryPtr(category).GetFeatures()):
            if (kind := kinds.get(node.GetPrincipalInterfaceType())) == "Category":
                nodes += self._list_category(node)
            elif kind:
                nodes.append(Node(node.GetName(), kind, category.GetName(), node.GetToolTip()))
        return nodes

    @translate_sdk_errors
    def get_unit(self, name: str) -> str:
        return self._get_node(name).GetUnit()

    @translate_sdk_errors
    def stop_stream(self) -> None:
        if self._camera.IsStreaming():
            self._camera.EndAcquisition()

    @translate_sdk_errors
    def start_stream(self, buffer_count: int) -> None:
        self.set_value("StreamBufferHandlingMode", "OldestFirst")
        if self.is_writable("StreamBufferCountMode"):
            self.set_value("StreamBufferCountMode", "Manual")
        if self.is_writable(name := "StreamBufferCountManual"):
            self.set_value(name, min(buffer_count, self.get_range(name)[1]))
        self._camera.BeginAcquisition()

    @translate_sdk_errors
    def grab_frame(self, timeout: float, chunk_names: tuple[str, ...]) -> GrabResult | None:
        try:
            image = self._camera.GetNextImage(max(round(timeout * 1000), 1))
        except self._pyspin.SpinnakerException as error:
            is_connected = error.errorcode != _DISCONNECTED_CODE and self._camera.IsValid()
            if error.errorcode == _TIMEOUT_CODE and is_connected:
                return None
            message = f"the stream failed ({error})" if is_connected else UNPLUGGED_MESSAGE
        else:
            return self._copy_and_release(image, chunk_names)
        raise CameraLostError(message)  # outside the handler, so the SDK's traceback is not its __context__

    def _copy_and_release(self, image: Any, chunk_names: tuple[str, ...]) -> GrabResult:
        try:
            if image.IsIncomplete():
                raise IncompleteFrameError(f"a frame arrived incomplete (status {image.GetImageStatus()})")
            pixels, chunk_values = image.GetNDArray().copy(), self._read_chunks(image, chunk_names)
            return GrabResult(pixels, image.GetFrameID(), image.GetTimeStamp(), chunk_values)
        finally:
            image.Release()

    def _read_chunks(self, image: Any, chunk_names: tuple[str, ...]) -> dict[str, float]:
        try:
            return {name: getattr(image.GetChunkData(), f"Get{name}")() for name in chunk_names}
        except self._pyspin.SpinnakerException:
            return {}  # the pixels are still valid

    def close(self) -> None:
        """Attempt every release step, since any may fail after a disconnection."""
        if self._camera is not None:
            self._try_step(lambda: self._camera.IsStreaming() and self._camera.EndAcquisition())
            self._try_step(lambda: self._camera.IsInitialized() and self._camera.DeInit())
        self._camera = None
        if self._camera_list is not None:
            self._try_step(self._camera_list.Clear)
        self._camera_list = None
        if self._must_restore_gige_enumeration:
            self._try_step(lambda: self._set_gige_enumeration(True))
        self._must_restore_gige_enumeration = False
        if self._system is not None:
            self._try_step(self._system.ReleaseInstance)
        self._system = None

    def _try_step(self, step: Callable[[], object]) -> None:
        try:
            step()
        except self._pyspin.SpinnakerException as error:
            logger.info("While closing the camera: %s", str(error))  # the record must not hold the traceback
