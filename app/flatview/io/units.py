"""Formatting of sizes, durations and camera settings."""

from flatview.optics.frame import CameraSettings


def format_bytes(byte_count: float) -> str:
    """Return a size in decimal units, such as "9.4 GB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if byte_count >= scale:
            return f"{byte_count / scale:,.{1 if byte_count < 100 * scale else 0}f} {unit}"
    return f"{byte_count / 1e3:.0f} kB"


def format_duration(seconds: float) -> str:
    for unit, scale in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{seconds / scale:,.{1 if seconds < 10 * scale else 0}f} {unit}"
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


def format_settings(settings: CameraSettings) -> str:
    """Return the known settings, such as "8 ms, 0 dB, 60 fps"."""
    values = (settings.exposure_ms, "ms"), (settings.gain_db, "dB"), (settings.fps, "fps")
    return ", ".join(f"{value:.4g} {unit}" for value, unit in values if value is not None)
