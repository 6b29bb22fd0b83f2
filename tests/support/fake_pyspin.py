"""A strict fake of PySpin and a Flea3, written from the vendor's documentation.

It enforces the real rules: nodes lock each other, buffers are borrowed, the system counts references, and
errors have codes. Each call that would crash or hang the real SDK is recorded in `violations`.
"""

import re
import time
import types
import weakref
from collections import deque
from dataclasses import dataclass, field

import numpy as np

READOUT_US = 150.0
FLEA3_MODEL = "Flea3 FL3-U3-13E4C"


class SpinnakerException(Exception):
    def __init__(self, message, errorcode):
        super().__init__(f"Spinnaker: {message} [{errorcode}]")
        self.errorcode = errorcode


@dataclass
class Node:
    kind: str
    value: object = None
    entries: tuple = ()  # of an enumeration; one that starts with "-" is listed but unavailable
    get_range: object = lambda: (0, 2**31)
    is_available: object = lambda: True
    is_unlocked: object = lambda: True
    on_write: object = lambda: None
    selector: object = None  # the node that selects among this node's values
    accepts_writes: bool = True
    is_entry_available: object = lambda entry: True
    unit: str = ""
    selected_values: dict = field(default_factory=dict)


class FakeCamera:
    """One camera. Its settings persist across processes, and initially all differ from those required.

    `tile=None` is a sensor without colour filters.
    """

    def __init__(self, serial="1701", shape=(32, 40), tile="BG", model=FLEA3_MODEL, max_fps=60.0):
        self.serial, self.shape, self.tile, self.model, self.max_fps = serial, shape, tile, model, max_fps
        self.faults = deque()  # each "incomplete", "skip", or an error code, for the next grabs
        self.is_attached, self.is_silent, self.reports_unplug = True, False, True
        self.refused_writes, self.gamma, self.light = set(), 1.0, 0.05
        self.sent_frames, self.strobe_pulses = {}, []  # the latter has the line of each pulse
        self.ignored_trigger_count = 0  # of the next software triggers
        self.power_on()

    def power_on(self):
        self.is_streaming, self.next_id, self._pending_settings = False, 0, deque(maxlen=3)
        self.is_absolute_mode, self.pending_trigger_count = False, 0
        self.nodes = self._create_nodes()

    def unplug(self):
        self.is_attached = False

    def replug(self):
        self.power_on()
        self.is_attached = True

    def __getitem__(self, name):
        return self.nodes[name].value

    def get_line_value(self, name, line):
        return self.nodes[name].selected_values.get(line, self.nodes[name].value)

    def apply_edge(self, line, edge="RisingEdge"):
        """Drive the input `line`."""
        is_selected = (self["TriggerMode"], self["TriggerSource"], self["TriggerActivation"]) == (
            "On",
            line,
            edge,
        )
        self.pending_trigger_count += is_selected and self.get_line_value("LineMode", line) == "Input"

    def _receive_software_trigger(self):
        if self.ignored_trigger_count:
            self.ignored_trigger_count -= 1
        else:
            self.pending_trigger_count = 1  # a trigger during an exposure is ignored

    def _create_nodes(self):
        def create_enumeration(value, *others, **rules):
            return Node("Enumeration", value, (value, *others), **rules)

        def create_condition(name, value):
            return lambda: name not in self.nodes or self[name] == value

        def get_max_exposure():
            if self["TriggerMode"] == "On":
                return 1e6
            return min(1e6 / self["AcquisitionFrameRate"] - READOUT_US, 1e6)

        def limit_exposure():
            self.nodes["ExposureTime"].value = min(self["ExposureTime"], get_max_exposure())

        def switch_trigger():
            if self["TriggerMode"] == "On" and "AcquisitionFrameRateEnabled" in self.nodes:
                self.nodes["AcquisitionFrameRateEnabled"].value = False
            limit_exposure()

        def stop_stream():
            self.is_streaming = False

        def enter_absolute_mode():
            self.is_absolute_mode = self["ExposureAuto"] == "Off"

        # The host's TLParamsLocked locks these nodes; the state of the stream does not.
        locked_by_stream = {"is_unlocked": create_condition("TLParamsLocked", 0)}
        free_running = {"is_available": create_condition("TriggerMode", "Off")}
        rows, columns = self.shape
        bayer_formats = [
            f"{'' if t == self.tile else '-'}Bayer{t}{b}" for t in ("GR", "RG", "GB", "BG") for b in (8, 16)
        ]
        pixel_formats = ["RGB8", *bayer_formats] if self.tile else []
        line = create_enumeration("Line0", "Line1", "Line2")
        balance, chunk = (
            create_enumeration("Red", "Blue"),
            create_enumeration("FrameCounter", "ExposureTime", "Gain"),
        )
        return {
            "AcquisitionMode": create_enumeration("SingleFrame", "Continuous", **locked_by_stream),
            "AcquisitionStop": Node("Command", on_write=stop_stream),
            "TLParamsLocked": Node("Integer", 0),
            "TriggerMode": create_enumeration("On", "Off", on_write=switch_trigger),
            "TriggerSource": create_enumeration(
                "Line0", "Line2", "Software", is_unlocked=create_condition("TriggerMode", "Off")
            ),
            "TriggerActivation": create_enumeration("FallingEdge", "RisingEdge"),
            "TriggerSoftware": Node(
                "Command",
                is_available=create_condition("TriggerSource", "Software"),
                on_write=self._receive_software_trigger,
            ),
            "TriggerDelay": Node("Float", 0.0, get_range=lambda: (0.0, 65000.0), unit="us"),
            "LineSelector": line,
            "LineMode": Node(  # Line0 is an input, Line1 an output, and Line2 either
                "Enumeration",
                "Input",
                ("Input", "Output"),
                selector=line,
                selected_values={"Line1": "Output"},
                is_entry_available=lambda mode: (
                    (line.value, mode) not in (("Line0", "Output"), ("Line1", "Input"))
                ),
            ),
            "LineSource": create_enumeration(
                "ExternalTriggerActive",
                "ExposureActive",
                selector=line,
                is_available=lambda: self.get_line_value("LineMode", line.value) == "Output",
            ),
            "LineInverter": Node("Boolean", False, selector=line),
            "DeviceUserID": Node("String", "", **locked_by_stream),
            "DeviceTemperature": Node(
                "Float", 41.5, get_range=lambda: (-55.0, 150.0), is_unlocked=lambda: False, unit="C"
            ),
            "UserSetLoad": Node("Command"),
            "VideoMode": create_enumeration("Mode1", "Mode0", **locked_by_stream),
            "ReverseX": Node("Boolean", True, **locked_by_stream),
            "OffsetX": Node("Integer", 8),
            "Width": Node(
                "Integer", 16, get_range=lambda: (16, columns - self["OffsetX"]), **locked_by_stream
            ),
            "Height": Node(
                "Integer",
                2,
                get_range=lambda: (2, rows // (1 + (self["VideoMode"] == "Mode1"))),
                **locked_by_stream,
            ),
            "PixelFormat": create_enumeration("Mono8", "Mono16", *pixel_formats, **locked_by_stream),
            "PixelColorFilter": create_enumeration(
                f"Bayer{self.tile}" if self.tile else "None", is_unlocked=lambda: False
            ),
            "AcquisitionFrameRateEnabled": Node("Boolean", False, **free_running),
            "AcquisitionFrameRateAuto": create_enumeration(
                "Continuous",
                "Off",
                is_unlocked=create_condition("AcquisitionFrameRateEnabled", True),
                **free_running,
            ),
            "AcquisitionFrameRate": Node(
                "Float",
                30.0,
                get_range=lambda: (1.0, self.max_fps),
                is_unlocked=create_condition("AcquisitionFrameRateAuto", "Off"),
                on_write=limit_exposure,
                **free_running,
            ),
            "ExposureMode": create_enumeration("TriggerWidth", "Timed"),
            "ExposureAuto": create_enumeration(
                "Continuous",
                "Off",
                is_unlocked=create_condition("ExposureMode", "Timed"),
                on_write=enter_absolute_mode,
            ),
            "ExposureTime": Node(
                "Float",
                3e4,
                get_range=lambda: (16.0, get_max_exposure()),
                is_unlocked=lambda: self.is_absolute_mode,
            ),
            "GainAuto": create_enumeration("Continuous", "Off"),
            "Gain": Node(
                "Float", 17.0, get_range=lambda: (0.0, 18.0), is_unlocked=create_condition("GainAuto", "Off")
            ),
            "pgrExposureCompensationAuto": create_enumeration("Continuous", "Off"),
            "BlackLevel": Node("Float", 5.8, get_range=lambda: (0.0, 12.0)),
            "BalanceWhiteAuto": create_enumeration("Continuous", "Off"),
            "BalanceRatioSelector": balance,
            "BalanceRatio": Node(
                "Float",
                1.6,
                get_range=lambda: (0.25, 4.0),
                is_available=create_condition("BalanceWhiteAuto", "Off"),
                selector=balance,
            ),
            "pgrDefectPixelCorrectionEnable": Node("Boolean", True),
            "GammaEnabled": Node("Boolean", True),
            "SharpnessEnabled": Node("Boolean", True),
            "HueEnabled": Node("Boolean", False, is_available=lambda: False),
            "ChunkModeActive": Node("Boolean", False, **locked_by_stream),
            "ChunkSelector": chunk,
            "ChunkEnable": Node("Boolean", False, selector=chunk, **locked_by_stream),
            "StreamBufferHandlingMode": create_enumeration("NewestOnly", "OldestFirst", **locked_by_stream),
            "StreamBufferCountMode": create_enumeration("Auto", "Manual", **locked_by_stream),
            "StreamBufferCountManual": Node(
                "Integer",
                10,
                get_range=lambda: (1, 100),
                is_unlocked=create_condition("StreamBufferCountMode", "Manual"),
            ),
        }

    def expose_frame(self):
        """Return the pixels and their settings. While free-running, a change has a latency of two frames."""
        self._pending_settings.append({name: self[name] for name in ("ExposureTime", "Gain")})
        settings = self._pending_settings[-1 if self["TriggerMode"] == "On" else 0]
        self.pending_trigger_count = max(self.pending_trigger_count - 1, 0)
        for line in ("Line1", "Line2"):
            if [self.get_line_value(name, line) for name in ("LineMode", "LineSource")] == [
                "Output",
                "ExposureActive",
            ]:
                self.strobe_pulses.append(line)
        level = self.light * settings["ExposureTime"] / 1000 * 10 ** (settings["Gain"] / 20)
        shape = self["Height"], self["Width"]
        scene = np.random.default_rng(self.next_id).uniform(0.9, 1.1, shape) * level
        pixels = (np.clip(scene, 0, 1) ** (1 / self.gamma) * 1023).astype(np.uint16) << 6
        self.next_id += 1
        self.sent_frames[self.next_id - 1] = pixels.copy(), settings
        return pixels if self["PixelFormat"].endswith("16") else (pixels >> 8).astype(np.uint8), settings


class _Handle:
    """An uncast node. Like the real one, it holds a reference to its camera."""

    def __init__(self, camera, name, node):
        self.camera, self.name, self.node = camera, name, node

    def GetPrincipalInterfaceType(self):
        return f"intfI{self.node.kind}"

    def GetName(self):
        return self.name

    def GetToolTip(self):
        return f"The {self.node.kind.lower()} feature {self.name}."


class _Pointer:
    def __init__(self, handle):
        has_matching_type = handle is not None and f"C{handle.node.kind}Ptr" == type(self).__name__
        self.camera, self.name, self.node = vars(handle).values() if has_matching_type else (None, "", None)

    def _check_access(self, writing=False):
        if self.node is None:
            raise SpinnakerException("NULL pointer dereferenced", -2005)
        if self.camera:
            self.camera.check_attached()
        if not self.node.is_available() or (writing and not self.node.is_unlocked()):
            raise SpinnakerException(f"Node {self.name} is not accessible", -2006)
        if writing and self.camera and self.name in self.camera.device.refused_writes:
            raise SpinnakerException("Could not write to the register", -1010)

    def _read_value(self):
        self._check_access()
        node = self.node
        return node.selected_values.get(node.selector.value, node.value) if node.selector else node.value

    def _write_value(self, value):
        self._check_access(writing=True)
        if self.node.selector:
            self.node.selected_values[self.node.selector.value] = value
        elif self.node.accepts_writes:
            self.node.value = value
        self.node.on_write()


class CCategoryPtr(_Pointer):
    def GetFeatures(self):
        return [_Handle(self.camera, name, node) for name, node in self.node.value.items()]


class CStringPtr(_Pointer):
    value_type = str
    GetValue = _Pointer._read_value

    def SetValue(self, value):
        if type(value) is not self.value_type:
            raise TypeError(f"in method 'SetValue', argument 2 of type '{self.value_type.__name__}'")
        self._write_value(value)


class CBooleanPtr(CStringPtr):
    value_type = bool


class _NumberPointer(CStringPtr):
    def GetMin(self):
        self._check_access()
        return self.node.get_range()[0]

    def GetMax(self):
        self._check_access()
        return self.node.get_range()[1]

    def SetValue(self, value):
        if not self.GetMin() <= value <= self.GetMax():
            raise SpinnakerException(f"{self.name} = {value} is out of range", -2002)
        super().SetValue(value)


class CFloatPtr(_NumberPointer):
    value_type = float

    def GetUnit(self):
        return self.node.unit


class CIntegerPtr(_NumberPointer):
    value_type = int


class CCommandPtr(_Pointer):
    def Execute(self):
        self._write_value(None)


class _Entry:
    """An uncast enumeration entry, which has no GetSymbolic."""

    def __init__(self, index, entry_name):
        self.index, self.entry_name = index, entry_name
        self.node = Node("EnumEntry", is_available=lambda: not entry_name.startswith("-"))


class CEnumEntryPtr(_Entry):
    def __init__(self, entry):
        super().__init__(entry.index, entry.entry_name)

    def GetSymbolic(self):
        return self.entry_name.lstrip("-")

    def GetValue(self):
        return self.index


class CEnumerationPtr(_Pointer):
    def GetEntries(self):
        self._check_access()
        names = (name if self.node.is_entry_available(name) else f"-{name}" for name in self.node.entries)
        return [_Entry(*pair) for pair in enumerate(names)]

    def GetEntryByName(self, name):
        return next((e for e in map(CEnumEntryPtr, self.GetEntries()) if e.GetSymbolic() == name), None)

    def GetCurrentEntry(self):
        return self.GetEntryByName(self._read_value())

    def SetIntValue(self, index):
        if self.GetEntries()[index].entry_name.startswith("-"):
            raise SpinnakerException("Enum entry is not writable", -2006)
        self._write_value(self.node.entries[index])


class _NodeMap:
    def __init__(self, camera, nodes):
        self._camera, self._nodes = camera, nodes

    def GetNode(self, name):
        if name == "Root":
            categories = {}
            for key, node in self._nodes.items():
                prefix = re.match("[a-z]*[A-Z]+[a-z]*", key)[0]
                categories.setdefault(f"{prefix}Control", Node("Category", {})).value[key] = node
            return _Handle(self._camera, name, Node("Category", categories))
        return _Handle(self._camera, name, self._nodes[name]) if name in self._nodes else None


class _Image:
    def __init__(self, camera, incomplete):
        self._held_ids, self._incomplete, self._device = camera.held_ids, incomplete, camera.device
        self._id = camera.device.next_id
        self._pixels, self._settings = camera.device.expose_frame()
        self._nanoseconds = int(1e9 * (5 + self._id / camera.device["AcquisitionFrameRate"]))
        self._held_ids.add(self._id)

    def _check_held(self, value):
        if self._id not in self._held_ids:
            raise SpinnakerException("The image was released", -1006)
        return value

    def IsIncomplete(self):
        return self._check_held(self._incomplete)

    def GetImageStatus(self):
        return self._check_held(3 * self._incomplete)

    def GetNDArray(self):
        return self._check_held(self._pixels)

    def GetFrameID(self):
        return self._check_held(self._id)

    def GetTimeStamp(self):
        return self._check_held(self._nanoseconds)

    def GetChunkData(self):
        enable = self._device.nodes.get("ChunkEnable")
        if not (enable and self._device["ChunkModeActive"]):
            raise SpinnakerException("The image has no chunk data", -1018)
        values = {
            name: value if enable.selected_values.get(name) else 0.0 for name, value in self._settings.items()
        }
        return types.SimpleNamespace(
            GetExposureTime=lambda: self._check_held(values["ExposureTime"]),
            GetGain=lambda: self._check_held(values["Gain"]),
        )

    def Release(self):
        self._held_ids.remove(self._check_held(self._id))
        self._pixels.fill(0xAB)  # the driver reuses the buffer


class _CameraPtr:
    def __init__(self, sdk, device):
        self._sdk, self.device, self.held_ids = sdk, device, set()
        self._is_initialized = self._is_streaming = False
        sdk.pointers.add(self)

    def check_attached(self):
        if not self.device.is_attached:
            raise SpinnakerException("The camera was removed", -1002 if self.device.reports_unplug else -1010)

    def IsValid(self):
        """The real method may describe only the pointer, and so stay True after a disconnection."""
        return self.device.is_attached or not self.device.reports_unplug

    def IsInitialized(self):
        return self._is_initialized

    def IsStreaming(self):
        return self._is_streaming

    def Init(self):
        self.check_attached()
        if "Init" in self.device.refused_writes:
            raise SpinnakerException("Access denied", -1005)
        self._is_initialized = True
        self.device.nodes["TLParamsLocked"].value = 0
        self._sdk.open_camera_count += 1

    def DeInit(self):
        if self._is_streaming:
            self._sdk.raise_violation("DeInit while streaming", -1004)
        self._is_initialized = False
        self._sdk.open_camera_count -= 1

    def GetTLDeviceNodeMap(self):
        names = {"DeviceModelName": self.device.model, "DeviceSerialNumber": self.device.serial}
        return _NodeMap(self, {name: Node("String", value) for name, value in names.items()})

    def _get_node_map(self, stream):
        if not self._is_initialized:
            self._sdk.raise_violation("The camera is not initialised", -1002)
        return _NodeMap(
            self, {k: v for k, v in self.device.nodes.items() if k.startswith("Stream") == stream}
        )

    def GetNodeMap(self):
        return self._get_node_map(stream=False)

    def GetTLStreamNodeMap(self):
        return self._get_node_map(stream=True)

    def BeginAcquisition(self):
        self.check_attached()
        if self.device.is_streaming:
            raise SpinnakerException("The camera is already streaming", -1004)
        self._is_streaming = self.device.is_streaming = True
        self.device.nodes["TLParamsLocked"].value = 1

    def EndAcquisition(self):
        if not self._is_streaming or self.held_ids:
            self._sdk.raise_violation("EndAcquisition with no stream, or with images not released", -1010)
        self._is_streaming = self.device.is_streaming = False
        self.device.nodes["TLParamsLocked"].value = 0
        self.check_attached()

    def GetNextImage(self, milliseconds=None):
        device = self.device
        if type(milliseconds) is not int or not self._is_streaming:
            self._sdk.raise_violation("GetNextImage with no timeout, or with no stream", -1010)
        if device.reports_unplug:
            self.check_attached()
        is_out_of_buffers = len(self.held_ids) >= device["StreamBufferCountManual"]
        if (
            device.is_silent
            or not device.is_streaming
            or is_out_of_buffers
            or not device.is_attached
            or (device["TriggerMode"] == "On" and not device.pending_trigger_count)
        ):
            time.sleep(milliseconds / 1000)
            raise SpinnakerException("Failed waiting for EventData on NEW_BUFFER_DATA event", -1011)
        time.sleep(0.002)
        fault = device.faults.popleft() if device.faults else None
        if isinstance(fault, int):
            raise SpinnakerException("The stream failed", fault)
        device.next_id += fault == "skip"
        return _Image(self, fault == "incomplete")


class _CameraList:
    def __init__(self, sdk):
        self._sdk, self._cameras = sdk, [device for device in sdk.cameras if device.is_attached]
        sdk.list_count += 1

    def GetSize(self):
        return len(self._cameras)

    def GetByIndex(self, index):
        return _CameraPtr(self._sdk, self._cameras[index])

    def GetBySerial(self, serial):
        return self.GetByIndex([device.serial for device in self._cameras].index(serial))

    def Clear(self):
        self._cameras = []
        self._sdk.list_count -= 1


class FakePySpin(types.ModuleType):
    """The PySpin module, which also serves as its System object."""

    def __init__(self, *cameras):
        super().__init__("PySpin")
        self.__spec__ = types.SimpleNamespace(name="PySpin")
        self.cameras, self.violations, self.pointers = list(cameras), [], weakref.WeakSet()
        self.instance_count = self.list_count = self.open_camera_count = self.network_search_count = 0
        self.gige_enumeration = Node("Boolean", True)
        self.System, self.SpinnakerException, self.CEnumEntryPtr = self, SpinnakerException, CEnumEntryPtr
        for kind in ("Float", "Integer", "Boolean", "Enumeration", "Command", "String", "Category"):
            setattr(self, f"intfI{kind}", f"intfI{kind}")
            setattr(self, f"C{kind}Ptr", globals()[f"C{kind}Ptr"])

    @property
    def is_released(self):
        return not (self.violations or self.instance_count or self.list_count or self.open_camera_count)

    def raise_violation(self, rule, code):
        self.violations.append(rule)
        raise SpinnakerException(rule, code)

    def IsImplemented(self, pointer):
        return pointer.node is not None

    def IsAvailable(self, pointer):
        return pointer.node is not None and pointer.node.is_available()

    def IsReadable(self, pointer):
        return self.IsAvailable(pointer) and pointer.node.kind != "Command"

    def IsWritable(self, pointer):
        return self.IsAvailable(pointer) and pointer.node.is_unlocked()

    def GetInstance(self):
        self.instance_count += 1
        return self

    def GetTLNodeMap(self):
        return _NodeMap(None, {"EnumerateGEVInterfaces": self.gige_enumeration})

    def GetLibraryVersion(self):
        return types.SimpleNamespace(major=4, minor=2, type=0, build=88)

    def GetCameras(self):
        self.network_search_count += self.gige_enumeration.value
        return _CameraList(self)

    def ReleaseInstance(self):
        if self.instance_count == 1 and (self.pointers or self.list_count or self.open_camera_count):
            self.raise_violation(
                "Can't clear a camera because something still holds a reference to it", -1004
            )
        self.instance_count -= 1
