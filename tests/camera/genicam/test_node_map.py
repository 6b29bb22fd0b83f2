"""NodeConfigurator on the GenApi reference implementation, with a node map that has a Flea3's lock rules."""

import pytest

from flatview.camera.genicam.basler import BaslerDevice
from flatview.camera.genicam.nodes import NodeConfigurator

genicam = pytest.importorskip("pypylon.genicam")

STREAMING, PIXEL_FORMAT, WIDTH, HEIGHT, EXPOSURE_AUTO, ABSOLUTE_MODE, EXPOSURE_TIME = range(0, 28, 4)
NODE_MAP_XML = """<?xml version="1.0" encoding="utf-8"?>
<RegisterDescription ModelName="Test" VendorName="Test" StandardNameSpace="None" SchemaMajorVersion="1"
    SchemaMinorVersion="1" SchemaSubMinorVersion="0" MajorVersion="1" MinorVersion="0" SubMinorVersion="0"
    ProductGuid="00000000-0000-0000-0000-000000000001" VersionGuid="00000000-0000-0000-0000-000000000002"
    xmlns="http://www.genicam.org/GenApi/Version_1_1">
  <Port Name="Device"/>
  <Integer Name="TLParamsLocked"><Value>0</Value></Integer>
  <IntSwissKnife Name="IsIdle">
    <pVariable Name="L">TLParamsLocked</pVariable><Formula>L=0</Formula>
  </IntSwissKnife>
  <IntSwissKnife Name="IsRelative">
    <pVariable Name="A">Register20</pVariable><Formula>A=0</Formula>
  </IntSwissKnife>
  <Command Name="AcquisitionStop">{stop_lock}
    <pValue>Register0</pValue><CommandValue>0</CommandValue>
  </Command>
  <Enumeration Name="PixelFormat">
    <pIsLocked>TLParamsLocked</pIsLocked>
    <EnumEntry Name="Mono8"><Value>0</Value></EnumEntry>
    <EnumEntry Name="BayerBG16"><Value>1</Value></EnumEntry>
    <pValue>Register4</pValue>
  </Enumeration>
  <Integer Name="Width"><pIsLocked>TLParamsLocked</pIsLocked><pValue>Register8</pValue><Max>40</Max></Integer>
  <Integer Name="Height">
    <pIsLocked>TLParamsLocked</pIsLocked><pValue>Register12</pValue><Max>32</Max>
  </Integer>
  <Enumeration Name="ExposureAuto">
    <EnumEntry Name="Off"><Value>0</Value></EnumEntry>
    <EnumEntry Name="Continuous"><Value>1</Value></EnumEntry>
    <pValue>Register16</pValue>
  </Enumeration>
  <Integer Name="ExposureTime"><pIsLocked>IsRelative</pIsLocked><pValue>Register24</pValue></Integer>
  {registers}
</RegisterDescription>
"""
REGISTER_XML = """<IntReg Name="Register{0}"><Address>{0}</Address><Length>4</Length>
<AccessMode>RW</AccessMode><pPort>Device</pPort><Cachable>NoCache</Cachable>
<Endianess>LittleEndian</Endianess></IntReg>"""


class RegisterPort(genicam.CPortImpl):
    """The registers of a camera that a killed process left streaming, with ExposureAuto already Off."""

    def __init__(self):
        super().__init__()
        self.registers = dict.fromkeys(range(0, 28, 4), 0) | {STREAMING: 1}

    def GetAccessMode(self):
        return genicam.RW

    def Read(self, address, length):
        return self.registers[address].to_bytes(length, "little")

    def Write(self, address, data):
        if address in (PIXEL_FORMAT, WIDTH, HEIGHT) and self.registers[STREAMING]:
            return
        self.registers[address] = int.from_bytes(data, "little")
        if address == EXPOSURE_AUTO:
            self.registers[ABSOLUTE_MODE] = 1


class NodeMapDevice(BaslerDevice):
    """The Basler adapter on a bare node map."""

    def __init__(self, stop_lock):
        super().__init__()
        self._genicam, self.port, self._node_map = genicam, RegisterPort(), genicam.CNodeMapRef()
        registers = "".join(map(REGISTER_XML.format, self.port.registers))
        self._node_map._LoadXMLFromString(NODE_MAP_XML.format(stop_lock=stop_lock, registers=registers))
        self._node_map._Connect(self.port, "Device")

    def _get_node(self, name):
        return self._node_map._GetNode(name)


@pytest.mark.parametrize("stop_lock", ["", "<pIsLocked>IsIdle</pIsLocked>"])
def test_stale_stream_is_stopped_although_no_node_is_locked(stop_lock):
    device = NodeMapDevice(stop_lock)
    assert device.is_writable("PixelFormat")
    assert device.is_writable("AcquisitionStop") == (not stop_lock)
    stream_format = NodeConfigurator(device).configure_stream(None, keep_test_pattern=False)
    assert (stream_format.shape, stream_format.bayer) == ((32, 40), "BGGR")
    assert (device.port.registers[STREAMING], device.get_value("TLParamsLocked")) == (0, 0)


def test_unchanged_exposure_auto_is_written_to_unlock_exposure_time():
    device = NodeMapDevice("")
    assert (device.get_value("ExposureAuto"), device.is_writable("ExposureTime")) == ("Off", False)
    NodeConfigurator(device).configure_stream(None, keep_test_pattern=False)
    assert device.is_writable("ExposureTime")
