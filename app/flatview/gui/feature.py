"""Base class of the live window's features."""

from flatview.live.result import LiveResult


class Feature:
    """One capability of the live window. Every hook is optional, and is called on the GUI thread.

    The constructor takes the services that the feature needs (`ViewerState`, `WindowLayout`,
    `ViewerPanes`, `Notifier`) and adds its actions and widgets. `create_features` lists the features.
    """

    def show_result(self, result: LiveResult) -> None:
        """Handle a new result. Called at the display rate, so it must be fast."""

    def refresh(self) -> None:
        """Update slowly changing widgets. Called five times per second, with or without results."""

    def sync_source(self) -> None:
        """Follow `session.capture`. Called at start-up and after a new source, before `sync_session`."""

    def sync_session(self) -> None:
        """Follow the session. Called at start-up and after a new source, calibration, model or focus."""

    def shut_down(self) -> None:
        """Release resources. Called while the window closes, before the session does."""
