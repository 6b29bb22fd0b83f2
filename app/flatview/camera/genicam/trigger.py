"""The trigger and strobe nodes, under their names in the GenICam standard (SFNC)."""

from flatview.camera.genicam.device import NodeValue, ignore_rejection
from flatview.camera.genicam.journal import NodeJournal
from flatview.camera.mode import SOFTWARE_TRIGGER, AcquisitionMode
from flatview.utils.errors import CameraError

_STROBE_SOURCE = "ExposureActive"


class TriggerConfigurator:
    """Writes through `journal`, so that the camera's own configuration can be restored."""

    def __init__(self, journal: NodeJournal) -> None:
        self._journal, self._device = journal, journal.device
        self._strobe_reset: list[tuple[str, NodeValue]] = []  # the writes that end the current strobe

    def list_trigger_sources(self) -> tuple[str, ...]:
        names = (entry.lower() for entry in self._list_entries("TriggerSource"))
        return tuple(name for name in names if name == SOFTWARE_TRIGGER or name.startswith("line"))

    def list_strobe_lines(self) -> tuple[str, ...]:
        """Return the lines that can be outputs. No line's direction is changed."""
        if not self._device.is_writable("LineSelector"):
            return ()
        selected_line, lines = self._device.get_value("LineSelector"), []
        with ignore_rejection():
            for line in self._list_entries("LineSelector"):
                self._device.set_value("LineSelector", line)
                if "Output" in self._list_entries("LineMode"):
                    lines.append(line.lower())
            self._device.set_value("LineSelector", selected_line)
        return tuple(lines)

    def apply_mode(self, mode: AcquisitionMode) -> None:
        """Write the trigger and strobe of `mode`, or nothing if the camera refuses one of them."""
        with self._journal.roll_back_on_error():
            for name, value in self._strobe_reset:
                self._journal.write_node(name, value)
            self._set_trigger(mode)
            self._strobe_reset = self._set_strobe(mode.strobe) if mode.strobe else []

    def _set_trigger(self, mode: AcquisitionMode) -> None:
        self._write_if_available("TriggerMode", "Off")  # the source may only change while the trigger is off
        # A Flea3 disables its frame rate control with the trigger; an explicit write can be undone.
        self._write_if_available("AcquisitionFrameRateEnabled", mode.trigger is None)
        if mode.trigger is None:
            self._write_if_available("AcquisitionFrameRateAuto", "Off")
            return
        self._select_entry("TriggerSource", mode.trigger)
        if mode.trigger != SOFTWARE_TRIGGER:
            if mode.trigger in self.list_strobe_lines():  # a bidirectional line may be an output
                self._select_entry("LineSelector", mode.trigger)
                self._write_if_available("LineMode", "Input")
            self._select_entry("TriggerActivation", f"{mode.trigger_edge}edge")
        self._select_entry("TriggerMode", "on")

    def _set_strobe(self, line: str) -> list[tuple[str, NodeValue]]:
        """Make `line` active during each exposure, and return the writes that restore it."""
        self._select_entry("LineSelector", line)
        reset: list[tuple[str, NodeValue]] = []
        for name, value in (("LineMode", "Output"), ("LineSource", _STROBE_SOURCE), ("StrobeEnabled", True)):
            if name != "StrobeEnabled" or self._device.is_writable(name):
                reset.insert(0, (name, self._device.get_value(name)))
                self._journal.write_node(name, value)
        return [("LineSelector", self._device.get_value("LineSelector")), *reset]

    def _list_entries(self, name: str) -> list[str]:
        return self._device.list_entries(name) if self._device.is_readable(name) else []

    def _write_if_available(self, name: str, value: NodeValue) -> None:
        if self._device.is_writable(name):
            self._journal.write_node(name, value)

    def _select_entry(self, name: str, lower_case_entry: str) -> None:
        """Select an enumeration entry regardless of case, and verify it."""
        for entry in self._list_entries(name):
            if entry.lower() == lower_case_entry:
                self._journal.write_node(name, entry)
                if self._device.get_value(name) == entry:
                    return
        raise CameraError(f"the camera will not set {name} to {lower_case_entry}")
