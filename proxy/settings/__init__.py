"""Every setting, read once at the start: from flags, then `ELBOWROOM_*` variables, then a TOML file."""

from proxy.settings.load import load_settings
from proxy.settings.schema import RouteSettings, Settings

__all__ = ["RouteSettings", "Settings", "load_settings"]
