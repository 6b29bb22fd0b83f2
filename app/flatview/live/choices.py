"""The model and the focus that the user chose in the window, which persist in the settings."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flatview.inference.models import BUNDLED_MODELS
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings
from flatview.utils.errors import FlatviewError, format_error

logger = logging.getLogger(__name__)

Choices = dict[str, str | float | None]  # by their keys in `ViewerSettings.features`


def get_choices(session: LiveSession) -> Choices:
    config, paused_model = session.pipeline.config, session.worker.state.paused_model
    model = config.model if config.model in (None, *BUNDLED_MODELS) else Path(str(config.model)).absolute()
    return {
        "model": str(model) if model else None,
        "paused_model": str(paused_model) if paused_model else None,
        "focus_mm": config.focus_mm,
    }


def restore_choices(session: LiveSession, settings: ViewerSettings) -> None:
    """Apply each stored choice that the session's options and source leave open. Discard unusable ones."""
    has_model = session.pipeline.config.model is not None
    setters: list[tuple[str, type | tuple[type, ...], bool, Callable[[Any], None]]] = [
        ("model", str, has_model, session.load_model),
        ("paused_model", str, has_model, session.set_paused_model),
        ("focus_mm", (int, float), session.pipeline.focus_mm is not None, session.set_focus),
    ]
    for key, value_type, is_specified, apply_value in setters:
        if isinstance(value := settings.features.get(key), value_type) and not is_specified:
            try:
                apply_value(value)
            except (FlatviewError, OSError) as error:
                logger.warning("The stored %s was discarded: %s", key, format_error(error))
                del settings.features[key]
